"""When each waiting job should start, by one pass over the whole queue."""

from math import inf

from shoal_scheduler.decisions.tables import Table

Estimate = tuple[int, int, str]  # A job, its start and its nodes.


class Estimates:
    def __init__(self) -> None:
        self.in_line: list[Estimate] = []
        self.first_start = inf
        self._by_job = Table[int, Estimate]()

    def add(self, estimate: Estimate) -> None:
        job, start, _ = estimate
        self.in_line.append(estimate)
        self._by_job.part_for(job)[job] = estimate
        if start < self.first_start:
            self.first_start = start

    def of(self, job: int) -> Estimate | None:
        return self._by_job.part_for(job).get(job)

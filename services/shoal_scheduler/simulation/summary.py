"""A replay's figures."""

from collections import Counter
from statistics import fmean, median

from msgspec import Struct

from shoal_scheduler.simulation.replay import Outcome

PERIODS = 60
_LEAST_RUN_S = 10  # In bounded slowdown, so that the shortest jobs do not swamp it.


class Summary(Struct):
    jobs: int
    refused: dict[str, int]
    never_started: int
    mean_wait_s: float
    median_wait_s: float
    max_wait_s: float
    mean_bounded_slowdown: float
    utilisation: float
    shares: dict[str, float]  # Of CPU time, by account, or by user where there is none.
    mean_wait_by_period_s: list[float]  # By time of submission.


def summarise(outcome: Outcome) -> Summary:
    served = outcome.served
    waits = [job.started_at - job.arrival.at for job in served]
    first = min(job.arrival.at for job in served)
    span_s = max(job.started_at + job.arrival.runs_s for job in served) - first or 1
    period_s = (max(job.arrival.at for job in served) - first + 1) / PERIODS
    used: Counter[str] = Counter()
    periods: list[list[float]] = [[] for _ in range(PERIODS)]
    for (arrival, _, cpus), wait in zip(served, waits, strict=True):
        used[arrival.account or arrival.user] += round(cpus * arrival.runs_s)
        periods[int((arrival.at - first) / period_s)].append(wait)
    slowdowns = (
        max(1, (wait + job.arrival.runs_s) / max(job.arrival.runs_s, _LEAST_RUN_S))
        for job, wait in zip(served, waits, strict=True)
    )
    return Summary(
        jobs=len(served),
        refused=outcome.refused,
        never_started=outcome.never_started,
        mean_wait_s=round(fmean(waits), 1),
        median_wait_s=median(waits),
        max_wait_s=max(waits),
        mean_bounded_slowdown=round(fmean(slowdowns), 2),
        utilisation=round(used.total() / (span_s * outcome.cpus), 4),
        shares={name: round(n / (used.total() or 1), 4) for name, n in used.most_common()},
        mean_wait_by_period_s=[round(fmean(period or [0])) for period in periods],
    )

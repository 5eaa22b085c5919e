"""What running jobs hold, in the placement core's terms: now, and until they are due to end."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from shoal_messages.limits import Measure, Scope
from shoal_messages.policy import TRES_NAMES, Tres
from shoal_placement import Load, Plan, Slice, Stock
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.quotas import Bound, Counted, Quotas
from shoal_state import Job, Run, State

MAX_PLANNED_LIMITS = 10_000  # Any more are enforced all the same, but not planned for.
_JOBS = -1  # In place of a resource, for a limit on the number of jobs.


class _Holding(NamedTuple):
    job: Job
    run: Run
    until: int
    nodes: dict[str, Slice]
    stocks: list[Slice]  # They go with its last node.


class Holdings:
    """A licence is a stock in the plan, and so is a limit on what may run at once."""

    def __init__(self, state: State, inventory: Inventory, quotas: Quotas) -> None:
        self._inventory, self._quotas = inventory, quotas
        totals = {each.name: each.count for each in state.config.licenses}
        self.licences = {name: Stock(at, 0, totals[name]) for at, name in enumerate(totals)}
        self._spare = list(range(len(totals), len(totals) + MAX_PLANNED_LIMITS * quotas.in_force))
        self._limits: dict[Counted, dict[int, int]] = defaultdict(dict)  # Stocks, by resource.
        self.load = Load(inventory.pool)
        self.plan = Plan(inventory.pool, len(totals) + len(self._spare))
        self.branches = self.plan.branch(), self.plan.branch()  # For passes to book in.
        self._held: dict[int, _Holding] = {}
        for job in state.jobs.values():
            self.claim(job)

    @property
    def jobs(self) -> list[Job]:
        return [holding.job for holding in self._held.values()]

    def claim(self, job: Job) -> None:
        if not (run := job.run) or not run.occupied:
            return
        until = ceil(min(run.due_at, run.doomed.grace_ends_at) if run.doomed else run.due_at)
        nodes = {node: self._inventory.to_slice(share) for node, share in run.occupied.items()}
        holding = self._held[job.id] = _Holding(job, run, until, nodes, [])
        for part in nodes.values():
            self.load.claim(part)
            self.plan.hold(part, until, branches=self.branches)
        for licence in run.spec.resources.licenses:
            if stock := self.licences.get(licence.name):
                self._take(holding, stock.stock, licence.count)
        for counted in self._quotas.counted_for(job) if self._limits else ():
            for resource, index in self._limits.get(counted, {}).items():
                self._take(holding, index, _amount(run.tres, resource))

    def _take(self, holding: _Holding, stock: int, count: int) -> None:
        holding.stocks.append(part := self.plan.stock_slice(stock, count))
        self.plan.hold(part, holding.until, branches=self.branches)

    def release(self, job_id: int, nodes: Iterable[str]) -> None:
        holding = self._held[job_id]
        for node in nodes:
            self.load.release(part := holding.nodes.pop(node))
            self.plan.hold(part, holding.until, -1)
        for part in () if holding.nodes else self._held.pop(job_id).stocks:
            self.plan.hold(part, holding.until, -1)

    def reschedule(self, job_id: int) -> None:
        """After a change to when it will end."""
        if holding := self._held.get(job_id):
            self.release(job_id, list(holding.nodes))
            self.claim(holding.job)

    def stock_for(self, bound: Bound, tres: Tres) -> Stock | None:
        """What a job of this size takes of a limit. None if the plan cannot count it."""
        resource = _JOBS if bound.limit.measure is Measure.RUNNING else bound.resource
        is_whole = resource == _JOBS or TRES_NAMES[resource] != "billing"
        is_shared = bound.limit.scope is not Scope.JOB
        if bound.limit.measure not in (Measure.RUNNING, Measure.TRES) or not (
            is_whole and is_shared
        ):
            return None
        stocks = self._limits[bound.counted]
        if resource not in stocks and self._spare:
            stocks[resource] = self._spare.pop()
            for holding in self._held.values():
                if bound.counted in self._quotas.counted_for(holding.job):
                    self._take(holding, stocks[resource], _amount(holding.run.tres, resource))
        if resource not in stocks:
            return None
        return Stock(stocks[resource], _amount(tres, resource), bound.most)


def _amount(tres: Tres, resource: int) -> int:
    return 1 if resource == _JOBS else min(int(tres[resource]), 2**32 - 1)

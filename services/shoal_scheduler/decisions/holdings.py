"""What running jobs hold, in the placement core's terms: now, and until they are due to end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import starmap
from math import ceil

from msgspec import Struct

from shoal_messages.limits import Measure, Scope
from shoal_messages.policy import TRES_NAMES, Tres
from shoal_placement import Load, Plan, Slice, Stock
from shoal_scheduler.decisions.footprints import Footprint
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.pacing import MOST_PASSES, Discards
from shoal_scheduler.decisions.quotas import ROUNDING, Bound, Cohort, Counted, Quotas
from shoal_state import Job, Run, State

MAX_PLANNED_LIMITS = 10_000  # Any more are enforced all the same, but not planned for.
_JOBS = -1  # In place of a resource, for a limit on the number of jobs.
_PARTS = {TRES_NAMES.index("billing"): 1000}  # Billing has fractions, and a stock is whole.


class Holding(Struct, gc=False):
    job: Job
    run: Run
    until: int
    plan: Plan | None  # The one that counts it.
    nodes: dict[str, Slice | None]  # None until it has first been counted.
    stocks: tuple[Slice, ...] = ()  # They go with its last node.
    footprints: tuple[Footprint, ...] = ()

    @property
    def slices(self) -> list[Slice]:
        return list(filter(None, self.nodes.values()))


class Holdings:
    """A licence is a stock in the plan, and so is a limit on what may run at once.

    Neither the load nor the plan is whole until `catch_up` has emptied `uncounted`.
    """

    def __init__(
        self, state: State, inventory: Inventory, quotas: Quotas, discards: Discards
    ) -> None:
        self._quotas, self._held = quotas, dict[int, Holding]()
        self._leaving: set[int] = set()
        self._discards = discards
        self._start_afresh(inventory)
        for job in state.jobs.values():
            if job.run and job.run.occupied:
                self._held[job.id] = Holding(
                    job, job.run, _until(job.run), None, dict.fromkeys(job.run.occupied)
                )
        self.uncounted = set(self._held)

    def _start_afresh(self, inventory: Inventory) -> None:
        self._inventory = inventory
        totals = {each.name: each.count for each in inventory.config.licenses}
        self.licences = {name: Stock(at, 0, totals[name]) for at, name in enumerate(totals)}
        self._spare = iter(range(len(totals), len(totals) + MAX_PLANNED_LIMITS))
        self._limits: dict[Counted, dict[int, int]] = defaultdict(dict)  # Stocks, by resource.
        self._quotas.footprints.clear()
        self.load = Load(inventory.pool)
        self.plan = Plan(inventory.pool, len(totals) + MAX_PLANNED_LIMITS)
        self.branches = [self.plan.branch() for _ in range(MOST_PASSES)]  # For passes to book in.
        # Those of the passes under way: that see the starts being made, and that see no change.
        self.informed: list[Plan] = []
        self.frozen: list[Plan] = []
        self.scratch = self.plan.branch()  # For a question that is answered within a turn.
        self.uncounted = set(self._held)

    def revise(self, inventory: Inventory) -> None:
        old = self._inventory
        if inventory.pool is not old.pool or inventory.config.licenses != old.config.licenses:
            for plan in (*self.branches, self.scratch):
                self._discards.add(plan, old.pool.size)
            self._discards.add(self._limits, len(self._limits))
            self._start_afresh(inventory)

    def recount(self, cohort: Cohort) -> None:
        """After a change to the limits that it counts against."""
        if self._limits:
            self.uncounted |= cohort.running

    def catch_up(self) -> Iterator[int]:
        """Counts one job at each step, and yields how many nodes it has."""
        while self.uncounted:
            if holding := self._held.get(self.uncounted.pop()):
                self.reschedule(holding.job.id)
                yield len(holding.nodes)

    @property
    def leaving(self) -> list[Holding]:
        """Those that are ending, or have been told to."""
        return self.of(self._leaving)

    def of(self, jobs: Iterable[int]) -> list[Holding]:
        return list(filter(None, map(self._held.get, jobs)))

    def all(self) -> list[Holding]:
        return list(self._held.values())

    def due_after(self, moment: float) -> set[int]:
        return {job for job, holding in self._held.items() if holding.until > moment}

    def notice(self, job: Job) -> None:
        """Call when a job may have begun to end."""
        if job.id in self._held and (job.ending or (job.run and job.run.doomed)):
            self._leaving.add(job.id)

    def claim(self, job: Job) -> None:
        if not (run := job.run) or not run.occupied:
            return
        until = _until(run)
        stocks: tuple[Slice, ...] = ()
        if self._limits or run.spec.resources.licenses:
            stocks = tuple(starmap(self.plan.stock_slice, self._stocks_taken(job, run)))
        nodes = {node: self._inventory.to_slice(share) for node, share in run.occupied.items()}
        known = self._quotas.footprints
        footprints = (
            tuple(filter(None, map(known.get, self._quotas.counted_for(job)))) if known else ()
        )
        self._held[job.id] = Holding(job, run, until, self.plan, {**nodes}, stocks, footprints)
        self.notice(job)
        for part in nodes.values():
            self.load.claim(part)
            for footprint in footprints:
                self._enter(footprint, part.node, job.id, until)
            self._hold(part, until)
        for part in stocks:
            self._hold(part, until)

    def _hold(self, part: Slice, until: int, sign: int = 1) -> None:
        self.plan.hold(part, until, sign, self.informed, self.frozen)

    def _enter(self, footprint: Footprint, node: int, job: int, until: int) -> None:
        one, before = self.plan.stock_slice(footprint.stock, 1), footprint.due(node)
        footprint.enter(node, job, until)
        self._hold(one, footprint.due(node))
        self._hold(one, before, -1)

    def _leave(self, footprint: Footprint, node: int, job: int) -> None:
        self._give_up(one := self.plan.stock_slice(footprint.stock, 1), footprint.due(node))
        footprint.leave(node, job)
        self.plan.hold(one, footprint.due(node))

    def _stocks_taken(self, job: Job, run: Run) -> Iterator[tuple[int, int]]:
        for licence in run.spec.resources.licenses:
            if stock := self.licences.get(licence.name):
                yield stock.stock, licence.count
        for counted in self._quotas.counted_for(job) if self._limits else ():
            for resource, index in self._limits.get(counted, {}).items():
                yield index, _amount(run.tres, resource)

    def release(self, job_id: int, nodes: Iterable[str]) -> None:
        holding = self._held[job_id]
        parts = [holding.nodes.pop(node) for node in nodes]
        if not holding.nodes:
            del self._held[job_id]
            self._leaving.discard(job_id)
        if holding.plan is not self.plan:
            return
        for part in filter(None, parts):
            self.load.release(part)
            for footprint in holding.footprints:
                self._leave(footprint, part.node, job_id)
            self._give_up(part, holding.until)
        for part in () if holding.nodes else holding.stocks:
            self._give_up(part, holding.until)

    def _give_up(self, part: Slice, until: int) -> None:
        """A pass that is under way must not hand it out: the jobs that it has passed come first."""
        self.plan.hold(part, until, -1, (), self.informed + self.frozen)

    def reschedule(self, job_id: int) -> None:
        """After a change to when it will end, or to what it counts against."""
        if holding := self._held.get(job_id):
            self.release(job_id, list(holding.nodes))
            self.claim(holding.job)

    def stock_for(self, bound: Bound, tres: Tres) -> Stock | None:
        """What a job of this size takes of a limit. None if the plan cannot count it."""
        measure = bound.limit.measure
        if measure not in (Measure.RUNNING, Measure.TRES) or bound.limit.scope is Scope.JOB:
            return None
        resource = _JOBS if measure is Measure.RUNNING else bound.resource
        stocks, footprint = self._limits[bound.counted], self._quotas.footprint(bound)
        if (index := footprint.stock if footprint else stocks.get(resource)) is None:
            if (index := next(self._spare, None)) is None:
                return None
            if bound.is_on_nodes:
                self._quotas.footprints[bound.counted] = Footprint(index)
            else:
                stocks[resource] = index
            self.uncounted.update(*self._quotas.running_under(bound.counted))
        return Stock(index, _amount(tres, resource), bound.most * _PARTS.get(resource, 1))


def _until(run: Run) -> int:
    return ceil(min(run.due_at, run.doomed.grace_ends_at) if run.doomed else run.due_at)


def _amount(tres: Tres, resource: int) -> int:
    if resource == _JOBS:
        return 1
    return min(int(tres[resource] * _PARTS.get(resource, 1) + ROUNDING), 2**32 - 1)

"""Which other request would start a waiting job now, by its limits and the plan."""

from collections.abc import Iterator
from itertools import islice
from shlex import quote

from msgspec.structs import replace

from shoal_config.model import Enforcement, Memory, Partition, Per
from shoal_messages.answers import Refused
from shoal_messages.jobs import Resources, Sizing, Terms
from shoal_messages.limits import Measure
from shoal_scheduler.decisions.admission import limit_passed
from shoal_scheduler.decisions.bookings import Bookings
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.entitlements import check_quotas
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.pacing import NODES_JUDGED_PER_UNIT
from shoal_scheduler.decisions.planning import Planner
from shoal_scheduler.decisions.quotas import Bound
from shoal_scheduler.decisions.ranking import may_preempt
from shoal_scheduler.decisions.sizing import size_in
from shoal_scheduler.decisions.victims import TRIAL_WORK, Room, Search
from shoal_state import Job
from shoal_syntax.durations import UNLIMITED, short_limit
from shoal_syntax.quantities import format_size

_MOST_AHEAD = 8  # A job further back might not get its turn to preempt.
_WORK_FOR_TRIALS = 4000  # No further one is begun after so much.
_UPDATE_KEYS = {
    "--time": "TimeLimit",
    "--nodes": "NumNodes",
    "--ntasks": "NumTasks",
    "--cpus-per-task": "CPUsPerTask",
    "--mem": "MinMemoryNode",
    "--mem-per-cpu": "MinMemoryCPU",
}


class Adviser:
    """For a job in one of its partitions. It need not be in the queue."""

    def __init__(self, books: Books, planner: Planner, job: Job, terms: Terms) -> None:
        self._books, self._queue, self._job, self._terms = books, planner.queue, job, terms
        self._partition = books.inventory.config.partitions_by_name[terms.partition]
        self._planner, self._entry = planner, planner.queue.entry_for(job, terms)
        self._lane = self._entry.lane
        self._place: int | None = None  # In the queue: the one that the trial is for.
        self._trial: Bookings | None = None
        self._trial_work = _WORK_FOR_TRIALS
        self._preemption_work = TRIAL_WORK * may_preempt(books.state, job, terms.partition)

    def _trial_for(self, entry: Entry) -> Bookings | None:
        """None if it would take too long. A job of another size may have another priority."""
        if (place := self._queue.order.rank(entry)[0]) != self._place:
            if self._trial_work <= 0:
                return None
            trial, is_whole = self._planner.trial(entry)
            self._place, self._trial = place, trial if is_whole else None
            self._trial_work -= trial.cost
        return self._trial

    def advice(self) -> Iterator[str]:
        """One change at a time. Failing that, each beside the time that its limits allow."""
        if not (trial := self._trial_for(self._entry)):
            return
        asked, allowed = self._terms.minutes, self._allowed_minutes()
        lines = [*self._on_time(trial, allowed), *self._on_size(asked)]
        if not lines and 0 < allowed < asked:
            lines += self._on_size(allowed, f"--time={short_limit(allowed)}")
        yield from lines

    def _allowed_minutes(self) -> int:
        left = (minutes_left(self._books, self._lane, each) for each in self._lane.kind.bounds)
        return min(self._terms.minutes, self._partition.max_minutes, *left)

    def _on_time(self, trial: Bookings, allowed: int) -> Iterator[str]:
        job, asked = self._job, self._terms.minutes
        if allowed < 1:
            return
        lane = self._queue.lane(job.spec, replace(self._terms, minutes=allowed))
        gap = trial.longest(lane, 1, min(allowed + 1, asked))
        # A minute of a gap is left for acting on the advice.
        minutes = max(gap - 1, 1) if gap else allowed
        is_valid = job.spec.min_minutes <= minutes < asked and (gap < asked or allowed < asked)
        if is_valid and (how := self._outcome(job.spec.resources, minutes)):
            yield from self._lines([f"--time={short_limit(minutes)}"], how, " or less")

    def _on_size(self, minutes: int, *also: str) -> Iterator[str]:
        for options in _resized(self._job.spec.resources, self._terms.size, self._partition):
            for option, resources in options:
                if how := self._outcome(resources, minutes):
                    yield from self._lines([*also, option], how)
                    break

    def _lines(self, options: list[str], how: str, latitude: str = "") -> Iterator[str]:
        subject = "its first task" if self._job.tasks else "it"
        yield f"With {' '.join(options)}{latitude} {subject} would {how}."
        pairs = [option.split("=") for option in options]
        if all(name in _UPDATE_KEYS for name, _ in pairs):
            settings = " ".join(f"{_UPDATE_KEYS[name]}={value}" for name, value in pairs)
            yield f"  scontrol update JobId={quote(self._job.label)} {settings}"

    def _outcome(self, resources: Resources, minutes: int) -> str:
        """What the job would do if it asked for this, or nothing if it would still wait."""
        books, name = self._books, self._partition.name
        spec = replace(self._job.spec, resources=resources)
        is_strict = books.state.config.enforce_limits is Enforcement.ALL
        binding = map(books.inventory.config.partition, spec.partitions if is_strict else [name])
        if any(each and limit_passed(each, resources, minutes) for each in binding):
            return ""
        try:
            terms = Terms(name, minutes, size_in(books.inventory, name, resources))
            check_quotas(books, spec, terms, jobs=0)
        except Refused:
            return ""
        entry = self._queue.entry_for(replace(self._job, spec=spec), terms)
        if not (trial := self._trial_for(entry)):
            return ""
        lane = entry.lane
        fits = trial.fits_in_line(lane, minutes) and trial.can_afford(
            lane, trial.plan.found(), minutes
        )
        if not (fits or self._would_preempt(entry)):
            return ""
        lane.judge(books)
        return "" if lane.obstacle else "start now" if fits else "start by preempting"

    def _would_preempt(self, entry: Entry) -> bool:
        if self._preemption_work <= 0:
            return False
        if len(ahead := list(islice(self._planner.ahead_of(entry), _MOST_AHEAD))) == _MOST_AHEAD:
            return False
        books, ahead = self._books, [each for each in ahead if not each[-1].lane.obstacle]
        self._preemption_work -= books.inventory.pool.size // NODES_JUDGED_PER_UNIT
        search = Search(books, books.holdings.all())
        for step in search.rooms([*ahead, self._queue.order.rank(entry)]):
            if not isinstance(step, Room):
                self._preemption_work -= step
            elif step.lane is entry.lane and step.wanted.job.id == entry.job:
                return True
            if self._preemption_work <= 0:
                break
        return False


def minutes_left(books: Books, lane: Lane, bound: Bound) -> int:
    """The longest time that this limit would now let such a job have."""
    if bound.limit.measure is Measure.WALL:
        return bound.most
    if bound.is_on_minutes and (each_minute := lane.tres[bound.resource]):
        return int((bound.most - books.quotas.in_use(bound, books.now)) / each_minute)
    return UNLIMITED


def _halves(amount: int, least: int = 1) -> list[int]:
    """Every value just below a small amount, and ever smaller ones below a large one."""
    values = {amount - step for step in range(1, 9) if amount <= 16}
    values |= {amount >> shift for shift in range(1, 8)}
    return sorted((value for value in values if value >= least), reverse=True)


def _resized(
    asked: Resources, size: Sizing, partition: Partition
) -> Iterator[list[tuple[str, Resources]]]:
    """For each thing that could be changed, the ways to, from the mildest."""
    counts = _halves(asked.min_nodes)
    if 0 < asked.max_nodes < partition.min_nodes:
        counts = [partition.min_nodes]
    elif 0 < partition.max_nodes < asked.min_nodes:
        counts = [partition.max_nodes, *_halves(partition.max_nodes)]
    yield [(f"--nodes={n}", replace(asked, min_nodes=n, max_nodes=n)) for n in counts]
    yield [(f"--ntasks={count}", replace(asked, tasks=count)) for count in _halves(asked.tasks)]
    yield [
        (f"--cpus-per-task={count}", replace(asked, cpus_per_task=count))
        for count in _halves(asked.cpus_per_task)
    ]
    if memory := size.memory:
        option = "--mem" if memory.per is Per.NODE else f"--mem-per-{memory.per}"
        yield [
            (f"{option}={format_size(mb)}", replace(asked, memory=Memory(mb, memory.per)))
            for mb in _halves(memory.mb, least=100)
        ]

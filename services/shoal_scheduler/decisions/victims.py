"""Which running jobs must give way to those at the front of the queue."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from heapq import merge
from typing import NamedTuple

from shoal_config.model import Preemption
from shoal_messages.jobs import JobState
from shoal_placement import Load, Slice, nodes_in
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.holdings import Holding
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import NODES_JUDGED_PER_UNIT, PER_ENTRY, PER_VICTIM
from shoal_scheduler.decisions.passes import Start
from shoal_scheduler.decisions.quotas import Bound, against_ever
from shoal_scheduler.decisions.ranking import may_preempt, preemption, standing
from shoal_scheduler.decisions.shapes import place
from shoal_state import Job

TRIAL_WORK = 3000  # For a search that only answers a question. More would hold up other requests.
_TASKS_AT_ONCE = 32  # Of one array.
_SORTED_AT_ONCE = 500

# Those that would lose least come first: by whether it runs, its standing, and minus its start and
# its id. Then what may be done to it, and after how many seconds of grace.
_Candidate = tuple[bool, int, float, int, Preemption, int, Holding]


class Victim(NamedTuple):
    job: Job
    how: Preemption
    grace_s: int
    freed: list[Slice]


class Room(NamedTuple):
    """Where a job could start once the victims have given way."""

    wanted: Start
    lane: Lane
    victims: list[Victim]


class Search:
    """It works on a copy of the load, so it can pause for as long as the nodes stay the same."""

    def __init__(self, books: Books, among: list[Holding]) -> None:
        self._books, self._among, self._leaving = books, among, books.holdings.leaving
        self.soon = Load(books.inventory.pool, like=books.load)  # Once those leaving have gone.
        self._candidates: dict[tuple[str, str], list[list[_Candidate]]] = {}  # In sorted batches.
        self._spoken_for: set[int] = set()
        self._set_aside: dict[Bound, float] = {}
        self._hopeless: set[tuple[Lane, int]] = set()

    def rooms(self, front: list[Ranked]) -> Iterator[Room | int]:
        """Between the rooms, it yields the work that it has done."""
        state = self._books.state
        for holding in self._leaving:
            yield _each(self.soon.release, holding.slices)
        for _, priority, entry in front:
            for _ in range(min(entry.tasks, _TASKS_AT_ONCE)):
                if not entry.is_queued or (entry.lane, entry.seconds) in self._hopeless:
                    break
                job = state.jobs[entry.job]
                slices, victims = yield from self._choose(job, entry)
                if not (slices and self._is_within_limits(entry, slices)):
                    yield sum(_each(self.soon.claim, victim.freed) for victim in victims)
                    self._hopeless.add((entry.lane, entry.seconds))
                    break
                yield _each(self.soon.claim, slices)
                self._spoken_for.update(victim.job.id for victim in victims)
                if victims:
                    partition, minutes = entry.group.partition, entry.seconds // 60
                    wanted = Start(job, partition, slices, minutes, priority)
                    yield Room(wanted, entry.lane, victims)
                if job.tasks and state.arrays[job.array_id].throttle:
                    break

    def clear_for(self, job: Job, partition: str) -> Iterator[int]:
        """Takes off the load all that the job could have by preempting. Yields the work."""
        for holding in self._leaving:
            yield _each(self.soon.release, holding.slices)
        for candidate in merge(*(yield from self._candidates_for(job, partition))):
            yield _each(self.soon.release, _victim(candidate).freed)

    def _choose(
        self, job: Job, entry: Entry
    ) -> Generator[int, None, tuple[list[Slice], list[Victim]]]:
        """Where it would go and who must give way. Those are taken off the load."""
        books, soon, lane = self._books, self.soon, entry.lane
        usable = books.available & entry.unreserved(books.now)
        fit = partial(place, soon, [wish.request for wish in lane.wishes], usable)
        per_fit = PER_VICTIM + usable.bit_count() // NODES_JUDGED_PER_UNIT
        slices, tried = fit(), list[Victim]()
        yield per_fit
        if slices:
            return slices, []
        for candidate in merge(*(yield from self._candidates_for(job, entry.group.partition))):
            victim = _victim(candidate)
            if victim.job.id in self._spoken_for or not nodes_in(victim.freed) & lane.nodes:
                yield PER_VICTIM
                continue
            tried.append(victim)
            yield _each(soon.release, victim.freed)
            if len(tried).bit_count() == 1:  # It looks each time that they have doubled.
                yield per_fit
                if fit():
                    break
        slices, needed = fit(), []
        nodes = nodes_in(slices)
        while tried:
            victim = tried.pop()
            yield _each(soon.claim, victim.freed)
            if nodes_in(victim.freed) & nodes:
                yield per_fit
                if elsewhere := fit():
                    nodes = nodes_in(elsewhere)
                else:
                    _each(soon.release, victim.freed)
                    needed.append(victim)
        return fit(), needed[::-1]

    def _candidates_for(
        self, job: Job, partition: str
    ) -> Generator[int, None, list[list[_Candidate]]]:
        state, key = self._books.state, (partition, job.spec.qos)
        if key not in self._candidates:
            batches = self._candidates[key] = []
            among = self._among if may_preempt(state, job, partition) else []
            fates: dict[tuple[str, str], tuple[Preemption, int, int]] = {}
            for first in range(0, len(among), _SORTED_AT_ONCE):
                batch = among[first : first + _SORTED_AT_ONCE]
                found = (self._as_candidate(job, partition, each, fates) for each in batch)
                batches.append(sorted(filter(None, found)))
                yield PER_ENTRY * len(batch)
        return self._candidates[key]

    def _as_candidate(
        self,
        job: Job,
        partition: str,
        holding: Holding,
        fates: dict[tuple[str, str], tuple[Preemption, int, int]],
    ) -> _Candidate | None:
        """`fates` has what is known of the jobs of each partition and QOS."""
        state, other, run = self._books.state, holding.job, holding.run
        if (kind := (run.terms.partition, other.spec.qos)) not in fates:
            level = standing(state, other, run.terms)
            fates[kind] = *preemption(state, job, partition, other), level
        how, grace_s, level = fates[kind]
        if how is Preemption.OFF or run.doomed or other.ending:
            return None
        # A lender may have CPUs to spare.
        if how is Preemption.SUSPEND if run.lends_cpus else other.state is JobState.RUNNING:
            return not run.lends_cpus, level, -run.started_at, -other.id, how, grace_s, holding
        return None

    def _is_within_limits(self, entry: Entry, slices: list[Slice]) -> bool:
        """Together with the others that room is being made for."""
        if not (bounds := entry.lane.kind.bounds):
            return True
        books, minutes = self._books, entry.seconds // 60
        tres = books.inventory.tres_of(slices, entry.group.partition)
        return not against_ever(bounds, tres, minutes) and books.quotas.set_aside(
            self._set_aside, bounds, tres, minutes, books.now
        )


def _victim(candidate: _Candidate) -> Victim:
    """A suspended job keeps its memory and its GPUs."""
    *_, how, grace_s, holding = candidate
    freed = holding.slices
    if how is Preemption.SUSPEND:
        freed = [part._replace(memory_mb=0, gres=[0] * len(part.gres)) for part in freed]
    return Victim(holding.job, how, grace_s, freed)


def _each(act: Callable[[Slice], None], slices: list[Slice]) -> int:
    """Returns the work."""
    for part in slices:
        act(part)
    return PER_VICTIM * len(slices)

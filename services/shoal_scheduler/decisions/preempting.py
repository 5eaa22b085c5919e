"""Making room for the jobs at the front by ending or suspending others."""

from collections.abc import Callable, Iterator
from signal import SIGTERM

from shoal_config.model import Preemption
from shoal_messages import events as e
from shoal_messages.jobs import JobState, SignalScope
from shoal_placement import Load, NodeSet, nodes_in
from shoal_scheduler.decisions import fronts
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.lanes import lacks_licences, passes_limit
from shoal_scheduler.decisions.ordering import Ranked
from shoal_scheduler.decisions.pacing import PER_START, Pace, spend
from shoal_scheduler.decisions.passes import Start
from shoal_scheduler.decisions.planning import Planner
from shoal_scheduler.decisions.shapes import place
from shoal_scheduler.decisions.victims import Room, Search, Victim
from shoal_state import Job


class Preemptor:
    """A search of all the running jobs is spread over turns, so it only draws up a shortlist. Who
    gives way is settled within one turn, by a search of that."""

    def __init__(self, books: Books, planner: Planner, pace: Pace) -> None:
        self._books, self._planner, self._work = books, planner, pace.work
        self._drawing: Iterator[int] | None = None
        self._front: list[Ranked] = []
        self._shortlist: set[int] = set()
        self._drawn_for: object = None
        self._settled_for: object = None

    @property
    def _conditions(self) -> object:
        return self._books.epoch, self._planner.queue.version

    @property
    def has_work(self) -> bool:
        if self._books.state.config.preempt_type == "preempt/none":
            return bool(self._books.promised)
        return self._drawing is not None or self._drawn_for != self._conditions

    def abandon(self) -> None:
        self._drawing = self._drawn_for = None
        self._front = []

    def work(self, start: Callable[[Start], None]) -> None:
        """One turn's share."""
        if self._books.state.config.preempt_type == "preempt/none":
            self._promise(0)
            return
        if not self._drawing:
            self._drawing, self._drawn_for = self._draw(), self._conditions
        if spend(self._drawing, self._work // 2):
            self._drawing = None
        if (self._shortlist or self._books.promised) and self._settled_for != self._conditions:
            self._settled_for = self._conditions
            self._settle(start)

    def _draw(self) -> Iterator[int]:
        self._front = yield from fronts.in_full(self._books, self._planner.queue)
        search, found = Search(self._books, self._books.holdings.all()), set[int]()
        for step in search.rooms(self._front):
            if isinstance(step, Room):
                victims = {victim.job.id for victim in step.victims}
                found |= victims
                self._shortlist |= victims
                self._settled_for = None
            else:
                yield step
        self._shortlist &= found

    def _settle(self, start: Callable[[Start], None]) -> None:
        books, promised, work = self._books, 0, 0
        search = Search(books, books.holdings.of(self._shortlist))
        for room in search.rooms(
            fronts.brought_up_to_date(books, self._planner.queue, self._front)
        ):
            if not isinstance(room, Room):
                continue
            if work > self._work or books.is_catching_up:  # Another turn will follow.
                promised |= books.promised
                break
            books.begin()
            if doomed := _doom(books, room.wanted.job, room.victims):
                self._shortlist -= doomed
                work += PER_START * len(doomed)
            elif ready := _suspend(books, room):
                start(ready)
                self._shortlist -= {victim.job.id for victim in room.victims}
                work += PER_START * (1 + len(room.victims))
                continue
            if any(victim.how is Preemption.SUSPEND for victim in room.victims):
                promised |= nodes_in(room.wanted.slices)
        self._promise(promised)

    def _promise(self, nodes: NodeSet) -> None:
        if nodes != self._books.promised:
            self._books.promised = nodes
            self._books.reconsider()


def _doom(books: Books, job: Job, victims: list[Victim]) -> set[int]:
    """Returns those that are to end, which are dealt with before any is suspended."""
    ending = [victim for victim in victims if victim.how is not Preemption.SUSPEND]
    for other, how, grace_s, _ in ending:
        books.emit(e.JobPreempted(other.id, job.id, how, grace_s), other)
        if grace_s:
            books.emit(e.JobsSignalled([other.id], int(SIGTERM), SignalScope.STEPS), other)
    return {victim.job.id for victim in ending}


def _suspend(books: Books, room: Room) -> Start | None:
    """Only if the job can then start at once."""
    wanted, lane, victims = room
    if lacks_licences(books, lane.kind.shape):
        return None
    live = Load(books.inventory.pool, like=books.load)
    for part in (part for victim in victims for part in victim.freed):
        live.release(part)
    slices = place(live, [wish.request for wish in lane.wishes], nodes_in(wanted.slices))
    if not slices or passes_limit(books, lane, slices, wanted.minutes):
        return None
    job = books.split_first(wanted.job)
    for other, how, *_ in victims:
        books.emit(e.JobPreempted(other.id, job.id, how), other)
        if other.state is JobState.RUNNING:
            books.emit(e.JobsSuspended([other.id]), other)
    return wanted._replace(
        job=job, slices=slices, minutes=lane.within_reservation(wanted.minutes, books.now)
    )


def evict(books: Books, job: Job, ended_at: float = 0) -> None:
    """Ends a job whose grace is over, or which has exited during it."""
    assert job.run and job.run.preempted, f"job {job.id} has not been preempted"
    by, how = job.run.preempted.by, job.run.preempted.how
    detail = f"job {by} needed its resources"
    books.emit(e.JobsEnding([job.id], JobState.PREEMPTED, detail=detail, ended_at=ended_at), job)
    if how is Preemption.REQUEUE and job.spec.requeue:
        books.emit(e.JobsRequeued([job.id]), job)

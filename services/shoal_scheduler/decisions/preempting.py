"""Making room for the jobs at the front by ending or suspending others."""

from collections.abc import Callable, Iterable
from functools import partial
from signal import SIGTERM

from shoal_config.model import Preemption
from shoal_messages import events as e
from shoal_messages.jobs import JobState, SignalScope
from shoal_placement import Load, Slice
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.passes import Start
from shoal_scheduler.decisions.queueing import Entry, Lane
from shoal_scheduler.decisions.ranking import preemption, standing
from shoal_scheduler.decisions.shapes import place
from shoal_state import Job, metering

Victim = tuple[Job, Preemption, int]  # With its seconds of grace.

_TASKS_AT_ONCE = 32  # Of one array.


def make_room(books: Books, front: Iterable[Entry], start: Callable[[Start], None]) -> None:
    state, inventory = books.state, books.inventory
    holders = {job_id for node in state.nodes.values() for job_id in node.shares}
    soon = Load(inventory.pool, like=books.load)  # Once those that are on their way out have gone.
    for job in map(state.jobs.__getitem__, holders):
        if job.run and (job.ending or job.run.doomed):
            _each(soon.release, map(inventory.to_slice, job.run.occupied.values()))
    for entry in list(front):
        books.begin()
        job = state.jobs[entry.job]
        tasks = len(job.tasks) if job.tasks and not state.arrays[job.array_id].throttle else 1
        for _ in range(min(tasks, _TASKS_AT_ONCE) if entry.places else 0):
            victims = _candidates(books, job, entry.lane, holders)
            if not (slices := _choose(books, soon, entry, victims)):
                break
            _each(soon.claim, slices)
            if _preempt(books, job, entry, victims, slices, start):
                return


def _each(act: Callable[[Slice], None], slices: Iterable[Slice]) -> None:
    for part in slices:
        act(part)


def _candidates(books: Books, job: Job, lane: Lane, holders: set[int]) -> list[Victim]:
    """Those that would lose least come first."""
    state, ranked = books.state, []
    for other in map(state.jobs.__getitem__, holders):
        if other.state is JobState.RUNNING and (run := other.run) and not run.preempted:
            how, grace_s = preemption(state, job, lane.kind.shape.partition, other)
            if how is not Preemption.OFF and books.inventory.node_set(run.occupied) & lane.nodes:
                loss = standing(state, other, run.terms), -run.started_at, -other.id
                ranked.append((loss, (other, how, grace_s)))
    return [victim for _, victim in sorted(ranked, key=lambda each: each[0])]


def _freed(books: Books, victim: Victim) -> list[Slice]:
    """A suspended job keeps its memory and its GPUs."""
    job, how, _ = victim
    slices = list(map(books.inventory.to_slice, job.run.occupied.values() if job.run else ()))
    if how is Preemption.SUSPEND:
        return [part._replace(memory_mb=0, gres=[0] * len(part.gres)) for part in slices]
    return slices


def _choose(books: Books, load: Load, entry: Entry, victims: list[Victim]) -> list[Slice]:
    """Cuts `victims` down to those that must go, and takes them off `load`."""
    usable = books.available & entry.lane.nodes
    for nodes, start, end in entry.lane.barriers:
        usable &= ~nodes if books.now < end and start < books.now + entry.seconds else -1
    fit = partial(place, load, [wish.request for wish in entry.lane.wishes], usable)
    untried, victims[:] = victims[::-1], []
    while not fit() and untried:
        victims.append(untried.pop())
        _each(load.release, _freed(books, victims[-1]))
    possible = bool(fit())
    for victim in victims[::-1]:
        _each(load.claim, _freed(books, victim))
        if possible and not fit():
            _each(load.release, _freed(books, victim))
        else:
            victims.remove(victim)
    return fit()


def _preempt(
    books: Books,
    job: Job,
    entry: Entry,
    victims: list[Victim],
    slices: list[Slice],
    start: Callable[[Start], None],
) -> bool:
    """Jobs are suspended last, and only as the new one starts. Returns whether it has started."""
    if ending := [victim for victim in victims if victim[1] is not Preemption.SUSPEND]:
        for other, how, grace_s in ending:
            books.emit(e.JobPreempted(other.id, job.id, how, grace_s), other)
            if grace_s:
                books.emit(e.JobsSignalled([other.id], int(SIGTERM), SignalScope.STEPS), other)
        return False
    lane, inventory = entry.lane, books.inventory
    partition, minutes = lane.kind.shape.partition, entry.seconds // 60
    live = Load(inventory.pool, like=books.load)
    _each(live.release, (part for victim in victims for part in _freed(books, victim)))
    nodes = sum(1 << part.node for part in slices)
    if not victims or not (slices := place(live, [w.request for w in lane.wishes], nodes)):
        return False
    tres = metering.given(inventory.to_shares(slices, lambda _: ()), partition, inventory.config)
    subject = lane.kind.subject
    if subject and books.quotas.against_starting(subject, tres, minutes, books.now):
        return False
    job = books.split_first(job)
    for other, how, _ in victims:
        books.emit(e.JobPreempted(other.id, job.id, how), other)
        books.emit(e.JobsSuspended([other.id]), other)
    start(Start(job, partition, slices, minutes, 0))
    return True


def evict(books: Books, job: Job, ended_at: float = 0) -> None:
    """Ends a job whose grace is over, or which has exited during it."""
    assert job.run and job.run.preempted, f"job {job.id} has not been preempted"
    by, how = job.run.preempted.by, job.run.preempted.how
    detail = f"job {by} needed its resources"
    books.emit(e.JobsEnding([job.id], JobState.PREEMPTED, detail=detail, ended_at=ended_at), job)
    if how is Preemption.REQUEUE and job.spec.requeue:
        books.emit(e.JobsRequeued([job.id]), job)

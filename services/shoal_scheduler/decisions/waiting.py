"""Pending jobs: what each waits for, and when to look at it again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf

from msgspec.structs import replace

from shoal_config.model import PartitionState, Preemption
from shoal_messages import events as e
from shoal_messages.answers import Refused
from shoal_messages.jobs import JobState, Reason, Terms
from shoal_scheduler.decisions import mail, preempting
from shoal_scheduler.decisions.admission import latest_start, limit_passed
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.dependencies import Dependencies
from shoal_scheduler.decisions.lanes import FADING_S
from shoal_scheduler.decisions.pacing import PER_REVIEW, PER_SHARE, Pace, spend
from shoal_scheduler.decisions.passes import Start
from shoal_scheduler.decisions.planning import Planner
from shoal_scheduler.decisions.reasons import Reasons
from shoal_scheduler.decisions.throttling import Throttles
from shoal_state import Job
from shoal_state.model import Preempted

# A turn reviews a few jobs at once, and one more for each of its events, up to a limit.
_FEW_JOBS, _MOST_JOBS = 100, 5000
_NODES_IN_A_TURN = 2000  # A change to more has taken all of its turn.
_CLOSED = {
    PartitionState.DOWN: Reason.PARTITION_DOWN,
    PartitionState.INACTIVE: Reason.PARTITION_INACTIVE,
}


class Waiting:
    """Indexes over the state. All are rebuilt from it on recovery, a turn's share at a time."""

    def __init__(self, books: Books, pace: Pace) -> None:
        self._books, self._state, self._pace = books, books.state, pace
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self._alarms: dict[int, float] = {}  # The earliest timer set for each job.
        self._dependencies = Dependencies(books, self._at)
        self.planner = Planner(books, pace)
        self._preemptor = preempting.Preemptor(books, self.planner, pace)
        self._reasons = Reasons(books, self.planner, pace)
        self._throttles = Throttles(self._state)
        self._second_looks: set[float] = set()
        self._foreseen: tuple[int, ...] = ()  # Jobs whose change the running pass knows of.
        # Suspended jobs, by who has their CPUs.
        self._lenders: dict[int, set[int]] = defaultdict(set)
        self._layout_version = books.layout_version
        self._state.take_changes()
        self._state.changes.config = True

    @property
    def next_due(self) -> float | None:
        books, planner = self._books, self.planner
        is_busy = planner.has_work or self._reasons.has_work or self._preemptor.has_work
        is_behind = books.is_catching_up or planner.queue.is_being_ranked
        if is_busy or is_behind or self._state.changes.config:
            return books.now
        return max(self._timers[0][0], books.now) if self._timers else None

    def advance(self) -> None:
        """Draws the consequences of the events so far, and of the time, as far as a turn allows."""
        self._books.begin()
        changes = self._state.changes
        touched = self._state.nodes if changes.config else changes.nodes
        is_spent = len(touched) > _NODES_IN_A_TURN and not changes.jobs
        self.absorb()
        replanned = not is_spent and self._work()
        self._reasons.log(replanned=replanned)
        self._watch_limits()
        self._state.take_changes()

    def _work(self) -> bool:
        """Whether it came as far as planning."""
        books = self._books
        is_ready = spend(self._catch_up(), self._pace.work)
        self.absorb()
        self.planner.follow_priorities()
        if books.is_catching_up:
            self._abandon()
        is_ready &= self.planner.queue.is_ranked
        if is_ready and not books.is_catching_up and self._preemptor.has_work:
            self._preemptor.work(self._start)
            self.absorb()
        if replanned := is_ready and not books.is_catching_up and self.planner.has_work:
            self.planner.work(self._start)
        return replanned

    def _abandon(self) -> None:
        self.planner.abandon()
        self._preemptor.abandon()

    def _catch_up(self) -> Iterator[int]:
        """Each step is a small piece of work, and yields its cost."""
        books, queue = self._books, self.planner.queue
        while self._timers and self._timers[0][0] <= books.now:
            heappop(self._timers)[2]()
            yield PER_REVIEW
        yield from books.follow_policy()
        if books.unreviewed:
            self._abandon()
        while books.changed_in_bulk or books.unreviewed:
            before = queue.work
            if books.changed_in_bulk:
                _, job = books.changed_in_bulk.popitem()
                self._review(job)
                if job.finished:
                    self._dependencies.moved(job)
            else:
                self._review(books.unreviewed.popleft())
            yield PER_REVIEW + queue.work - before
        if books.holdings.uncounted:
            self._abandon()
            yield from (PER_REVIEW + PER_SHARE * nodes for nodes in books.holdings.catch_up())

    def _follow_policy(self) -> None:
        books, reservations = self._books, self._state.register.reservations.values()
        self.planner.queue.reweigh()
        if self._layout_version != books.layout_version:
            self._layout_version = books.layout_version
            self._abandon()
        for reservation in reservations:
            for moment in (reservation.start, reservation.end):
                self._look_again_at(moment)
        if ended := [each for each in reservations if each.end <= books.now]:
            books.emit(e.PolicyChanged(removed=tuple(ended)))

    def _look_again_at(self, moment: float) -> None:
        def ring() -> None:
            self._second_looks.remove(moment)
            self._books.reconsider()
            reservations = self._state.register.reservations.values()
            self._state.changes.config |= any(each.end <= moment for each in reservations)

        if moment > self._books.now and moment not in self._second_looks:
            self._second_looks.add(moment)
            self._at(moment, ring)

    def _watch_limits(self) -> None:
        """Usage fades, so a job that waits for minutes may start with no event at all."""
        verdicts = self.planner.queue.verdicts
        if verdicts.await_minutes and self._state.config.half_life_s:
            verdicts.await_minutes = False
            self._look_again_at((self._books.now // FADING_S + 1) * FADING_S)

    def absorb(self) -> None:
        books = self._books
        while True:
            changes = self._state.take_changes()
            if not (changes.jobs or changes.nodes or changes.config or self._throttles.unsettled):
                return
            if changes.config:
                self._follow_policy()
            changed, finished = changes.jobs.values(), changes.finished
            for job in changed:
                books.quotas.notice(job)
            if len(changed) > _FEW_JOBS and len(changed) > self._reviewed_at_once:
                books.changed_in_bulk |= changes.jobs
                # Mail is not put off, since a takeover would lose it.
                finished = [job for job in finished if job.run or job.spec.mail_types]
            else:
                self._review_some(changed)
            for job in changes.started:
                mail.on_start(self._books, job)
                self._dependencies.moved(job)
            for job in finished:
                mail.on_finish(self._books, job)
                for lender in self._lenders.pop(job.id, ()):
                    self._ring(lender)
                self._dependencies.moved(job)
            if self._throttles.unsettled:
                for job in filter(None, map(self._state.jobs.get, self._throttles.misplaced())):
                    self._review(job)

    @property
    def _reviewed_at_once(self) -> int:
        return min(_FEW_JOBS + sum(map(len, self._books.groups)), _MOST_JOBS)

    def _review_some(self, jobs: Iterable[Job]) -> None:
        """Many new shapes may be put off, unless the backlog would then grow without end."""
        books, queue = self._books, self.planner.queue
        enough = inf if books.changed_in_bulk else queue.work + self._pace.work
        for job in jobs:
            if queue.work < enough:
                self._review(job)
            else:
                books.changed_in_bulk[job.id, job.attempt] = job

    def _review(self, job: Job) -> None:
        planner, is_news = self.planner, job.id not in self._foreseen
        if former := planner.queue.remove(job.id):
            planner.left(former, is_news=is_news)
        self._reasons.outside.pop(job.id, None)
        self._throttles.withdraw(job)
        if (latest := self._state.jobs.get(job.id, job)) is not job:
            self._dependencies.notice(job)
            job = latest
        self._dependencies.notice(job)
        if job.state is JobState.COMPLETING:  # A cancel may have undone its requeue.
            self._dependencies.moved(job)
        if job.run and job.run.preempted and not job.ending:
            self._follow_up(job, job.run.preempted, job.run.borrowers)
        if job.state is JobState.RUNNING and job.spec.mail_types:
            self._wake(job, mail.while_running(self._books, job))
        if job.state is not JobState.PENDING or self._give_up_on(job):
            return
        options, obstacle = self._options(job)
        if reason := self._obstacle(job) or obstacle or self._throttle(job):
            self._reasons.outside[job.id] = reason
            return
        try:
            planner.joined(planner.queue.add(job, options, former), is_news=is_news)
            self._reasons.queued(job)
        except Refused:
            self._reasons.outside[job.id] = Reason.BAD_CONSTRAINTS

    def _follow_up(self, job: Job, preempted: Preempted, borrowers: tuple[int, ...]) -> None:
        books, known = self._books, filter(None, map(self._state.jobs.get, borrowers))
        if preempted.how is Preemption.SUSPEND:
            if by := next((each for each in known if each.run and each.run.occupied), None):
                self._lenders[by.id].add(job.id)
            else:
                books.emit(e.JobsResumed([job.id]), job)
        elif books.now >= preempted.grace_ends_at:
            preempting.evict(books, job)
        else:
            self._wake(job, preempted.grace_ends_at)

    def _give_up_on(self, job: Job) -> bool:
        books, spec = self._books, job.spec
        ending = None
        if spec.deadline:
            if books.now > (last_chance := latest_start(spec, job.terms)):
                ending = e.JobsEnding([job.id], JobState.DEADLINE, Reason.DEADLINE)
            self._wake(job, last_chance + 1)
        if not ending and _can_never_run(job):
            mail.on_invalid_dependency(books, job)
            by_site = "KILL_INVALID_DEPEND" in self._state.config.dependency_parameters
            if by_site if spec.cancel_if_never is None else spec.cancel_if_never:
                ending = e.JobsEnding([job.id], JobState.CANCELLED, Reason.DEPENDENCY)
        if ending:
            books.emit(ending, job)
        return ending is not None

    def _obstacle(self, job: Job) -> Reason | None:
        if job.hold:
            return job.hold
        if job.unmet:
            return Reason.DEPENDENCY_NEVER if _can_never_run(job) else Reason.DEPENDENCY
        if job.spec.reservation and job.spec.reservation not in self._state.register.reservations:
            return Reason.RESERVATION_DELETED
        if job.spec.begin > self._books.now:
            self._wake(job, job.spec.begin)
            return Reason.BEGIN_TIME
        return None

    def _throttle(self, job: Job) -> Reason | None:
        return None if self._throttles.admits(job) else Reason.ARRAY_THROTTLE

    def _options(self, job: Job) -> tuple[list[Terms], Reason | None]:
        """The partitions that would start the job now, or why none would."""
        options, obstacle = [], None
        for terms in job.terms:
            partition = self._books.inventory.config.partition(terms.partition)
            if not partition:
                obstacle = Reason.PARTITION_CONFIG
            elif reason := _CLOSED.get(partition.state) or limit_passed(
                partition, job.spec.resources, terms.minutes
            ):
                obstacle = reason
            else:
                options.append(terms)
        return options, None if options else obstacle

    def _start(self, start: Start) -> None:
        books, (job, partition, slices, minutes, priority) = self._books, start
        source, job = job, books.split_first(job)
        if job.spec.deadline:
            minutes = min(minutes, max(int(job.spec.deadline - books.now) // 60, 1))
        inventory, nodes = books.inventory, self._state.nodes
        shares = inventory.to_shares(slices, lambda name: nodes[name].shares.values())
        if per_gpu := job.spec.resources.tasks_per_gpu:
            shares = tuple(replace(s, tasks=len(s.gpu_indexes) * per_gpu) for s in shares)
        await_prologs = bool(self._state.config.rules.prolog)
        books.emit(
            e.JobStarted(job.id, partition, minutes, shares, await_prologs, max(priority, 1)), job
        )
        if job is not source:
            self._move_up(source)
        self._foreseen = source.id, job.id
        self.absorb()
        self._foreseen = ()

    def _move_up(self, rest: Job) -> None:
        """Spares what is left of an array a review, where that could only put it back in line."""
        planner, entries = self.planner, self.planner.queue.entries_of(rest.id)
        if len(entries) != 1 or self._state.arrays[rest.array_id].throttle:
            return
        del self._state.changes.jobs[rest.id, rest.attempt]  # All that `absorb` would do follows.
        self._books.quotas.notice(rest)
        following = planner.queue.drop_first_task(rest, entries[0])
        planner.left(entries, is_news=False)
        planner.joined((following,), is_news=False)
        self._reasons.queued(rest)

    def _at(self, due: float, action: Callable[[], None]) -> None:
        heappush(self._timers, (due, next(self._tickets), action))

    def _wake(self, job: Job, due: float | None) -> None:
        if due is not None and due < self._alarms.get(job.id, inf):
            self._alarms[job.id] = due
            self._at(due, partial(self._ring, job.id))

    def _ring(self, job_id: int) -> None:
        self._alarms.pop(job_id, None)
        if job := self._state.jobs.get(job_id):
            self._review(job)


def _can_never_run(job: Job) -> bool:
    failures = (job.unmet or {}).values()
    return bool(failures) and (all if job.spec.dependency.any_one else any)(failures)

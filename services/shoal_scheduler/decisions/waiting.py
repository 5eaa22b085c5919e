"""Pending jobs: what each waits for, and when to look at it again."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace
from sortedcontainers import SortedSet

from shoal_config.model import PartitionState
from shoal_messages import events as e
from shoal_messages.answers import Refused
from shoal_messages.jobs import JobState, Reason, Terms
from shoal_placement import Slice
from shoal_scheduler.decisions import mail
from shoal_scheduler.decisions.admission import latest_start, limit_passed
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.dependencies import Dependencies
from shoal_scheduler.decisions.lanes import Lanes
from shoal_state import Job
from shoal_syntax.tasks import TaskSet

STARTS_PER_TURN = 500  # Then requests get a turn.

_CLOSED = {
    PartitionState.DOWN: Reason.PARTITION_DOWN,
    PartitionState.INACTIVE: Reason.PARTITION_INACTIVE,
}


class Waiting:
    """Indexes over the state. All are rebuilt from it on recovery."""

    def __init__(self, books: Books) -> None:
        self._books, self._state = books, books.state
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self._alarms: dict[int, float] = {}  # The earliest timer set for each job.
        self._dependencies = Dependencies(books, self._at)
        self._lanes = Lanes(books)
        self._throttled: dict[int, SortedSet[tuple[int, int]]] = defaultdict(SortedSet)
        self._reasons: dict[int, Reason] = {}
        self._worth_a_pass = False
        self._state.take_changes()
        self._state.changes.config = True

    @property
    def next_due(self) -> float | None:
        if self._worth_a_pass or self._state.changes.config:
            return self._books.now
        return self._timers[0][0] if self._timers else None

    def advance(self) -> None:
        """Draws every consequence of the events so far, and of the time."""
        books = self._books
        books.begin()
        self._absorb()
        while self._timers and self._timers[0][0] <= books.now:
            heappop(self._timers)[2]()
        self._absorb()
        room = STARTS_PER_TURN
        while self._worth_a_pass and room:
            self._worth_a_pass = False
            for job, partition, slices in self._lanes.starts():
                self._start(job, partition, slices)
                self._absorb()
                if not (room := room - 1):
                    self._worth_a_pass = True
                    break
        self._explain()

    def _absorb(self) -> None:
        while True:
            changes = self._state.take_changes()
            if not (changes.jobs or changes.nodes or changes.config):
                return
            self._worth_a_pass |= bool(changes.nodes)
            if changes.config:
                self._lanes = Lanes(self._books)
            for job in list((self._state.jobs if changes.config else changes.jobs).values()):
                self._review(job)
            for job in changes.started:
                mail.on_start(self._books, job)
                self._dependencies.moved(job)
            for job in changes.finished:
                mail.on_finish(self._books, job)
                self._dependencies.moved(job)
            for array_id in {
                job.array_id for job in changes.jobs.values()
            } & self._throttled.keys():
                self._unthrottle(array_id)

    def _review(self, job: Job) -> None:
        self._worth_a_pass |= self._lanes.remove(job.id)
        self._reasons.pop(job.id, None)
        if self._state.jobs[job.id] is not job:
            self._dependencies.notice(job)
            job = self._state.jobs[job.id]
        self._dependencies.notice(job)
        if job.state is JobState.RUNNING and job.spec.mail_types:
            self._wake(job, mail.while_running(self._books, job))
        if job.state is not JobState.PENDING or self._give_up_on(job):
            return
        options, obstacle = self._options(job)
        if reason := self._obstacle(job) or obstacle:
            self._reasons[job.id] = reason
            return
        try:
            self._lanes.add(job, options)
            self._worth_a_pass = True
        except Refused:
            self._reasons[job.id] = Reason.BAD_CONSTRAINTS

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
        if job.spec.begin > self._books.now:
            self._wake(job, job.spec.begin)
            return Reason.BEGIN_TIME
        if job.array_id and self._state.arrays[job.array_id].throttled:
            self._throttled[job.array_id].add((job.first_task, job.id))
            return Reason.ARRAY_THROTTLE
        return None

    def _options(self, job: Job) -> tuple[list[Terms], Reason | None]:
        """The partitions that would start the job now, or why none would."""
        options, obstacle = [], None
        for terms in job.terms:
            partition = self._books.inventory.partitions.get(terms.partition)
            if not partition:
                obstacle = Reason.PARTITION_CONFIG
            elif reason := _CLOSED.get(partition.state) or limit_passed(
                partition, job.spec.resources, terms.minutes
            ):
                obstacle = reason
            else:
                options.append(terms)
        return options, None if options else obstacle

    def _unthrottle(self, array_id: int) -> None:
        array, parked = self._state.arrays[array_id], self._throttled[array_id]
        room = array.throttle - array.running if array.throttle else len(parked)
        while parked and room > 0:
            job = self._state.jobs.get(parked.pop(0)[1])
            if job and job.state is JobState.PENDING:
                self._review(job)
                room -= job.id not in self._reasons
        if not parked:
            del self._throttled[array_id]

    def _start(self, job: Job, partition: str, slices: list[Slice]) -> None:
        books = self._books
        books.begin()
        if not slices:
            self._review(job)
            return
        if job.tasks:
            job = books.split(job, TaskSet.of(job.tasks.first))
        minutes = next(terms.minutes for terms in job.terms if terms.partition == partition)
        if job.spec.deadline:
            minutes = min(minutes, max(int(job.spec.deadline - books.now) // 60, 1))
        inventory, nodes = books.inventory, self._state.nodes
        shares = inventory.to_shares(slices, lambda name: nodes[name].shares.values())
        if per_gpu := job.spec.resources.tasks_per_gpu:
            shares = tuple(replace(s, tasks=len(s.gpu_indexes) * per_gpu) for s in shares)
        await_prologs = bool(self._state.config.rules.prolog)
        books.emit(e.JobStarted(job.id, partition, minutes, shares, await_prologs), job)

    def _explain(self) -> None:
        reasons, self._reasons = self._reasons | dict(self._lanes.take_reasons()), {}
        changed: dict[Reason, list[Job]] = defaultdict(list)
        for job_id in sorted(reasons):
            if (job := self._state.jobs[job_id]).reason is not reasons[job_id]:
                changed[reasons[job_id]].append(job)
        self._books.begin()
        for reason, jobs in changed.items():
            self._books.emit_for(jobs, partial(e.JobsWaiting, reason=reason))
        self._state.take_changes()

    def _at(self, due: float, action: Callable[[], None]) -> None:
        heappush(self._timers, (due, next(self._tickets), action))

    def _wake(self, job: Job, due: float | None) -> None:
        if due is not None and due < self._alarms.get(job.id, float("inf")):
            self._alarms[job.id] = due
            self._at(due, partial(self._ring, job.id))

    def _ring(self, job_id: int) -> None:
        self._alarms.pop(job_id, None)
        if job := self._state.jobs.get(job_id):
            self._review(job)


def _can_never_run(job: Job) -> bool:
    failures = (job.unmet or {}).values()
    return bool(failures) and (all if job.spec.dependency.any_one else any)(failures)

"""Ends the allocations and steps whose commands have gone without a word.

Renewals are not logged, so a scheduler that starts, or comes back, gives every lease its full term.
"""

from collections.abc import Iterable

from shoal_messages import events as e
from shoal_messages.answers import Answer
from shoal_messages.jobs import JobState
from shoal_messages.mentions import of_kinds
from shoal_messages.requests import Caller, Renew
from shoal_messages.steps import LEASE_S
from shoal_messages.variables import of_allocation
from shoal_scheduler.decisions.assignments import assignments
from shoal_scheduler.decisions.books import Books
from shoal_state import Job

Lease = tuple[int, int | None]  # A job, and one of its steps or the whole of it.


class Leases:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._expiry: dict[Lease, float] = {}  # Soonest first.

    @property
    def next_due(self) -> float | None:
        return next(iter(self._expiry.values()), None)

    def _grant(self, lease: Lease) -> None:
        self._expiry.pop(lease, None)
        self._expiry[lease] = self._books.now + LEASE_S

    def grant_all(self) -> None:
        for job in self._books.state.jobs.values():
            for step in [*[None] * job.spec.leased, *(job.run.steps if job.run else ())]:
                self._grant((job.id, step))

    def grant_for(self, events: Iterable[e.Event]) -> None:
        for event in of_kinds(events, e.StepStarted, e.JobSubmitted):
            if isinstance(event, e.StepStarted):
                self._grant((event.job, event.step))
            elif event.spec.leased:
                self._grant((event.job, None))

    def renew(self, _books: Books, caller: Caller, action: Renew) -> Answer:
        """A step's command renews the allocation too, if it was made for that step."""
        job = self._live((action.job, action.step))
        if not job or job.spec.user.uid != caller.uid:
            return Answer(over=True)
        self._grant((job.id, action.step))
        step = job.run.steps[action.step] if job.run and action.step is not None else None
        if step and step.spec.whole_job:
            self._grant((job.id, None))
        if action.describe and job.ready:
            return Answer(variables=of_allocation(next(assignments(self._books.state, job))))
        if job.run and step and (gone := job.run.given_up - step.occupied):
            return Answer(departed=tuple(at for at, s in enumerate(step.shares) if s.node in gone))
        return Answer(pending=not job.run)

    def _live(self, lease: Lease) -> Job | None:
        job, step = self._books.state.jobs.get(lease[0]), lease[1]
        if not job:
            return None
        alive = (
            not job.ending or job.requeued if step is None else job.run and step in job.run.steps
        )
        return job if alive else None

    def expire(self) -> None:
        books = self._books
        while (due := self.next_due) and due <= books.now:
            del self._expiry[lease := next(iter(self._expiry))]
            if not (job := self._live(lease)):
                continue
            books.begin()
            if lease[1] is not None:
                books.emit(e.StepStopping(job.id, lease[1], at_once=True, abandoned=True), job)
            elif job.spec.leased:
                detail = f"the command that held it was silent for {LEASE_S} s"
                books.emit(e.JobsEnding([job.id], JobState.CANCELLED, detail=detail), job)

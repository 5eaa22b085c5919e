"""scancel, and scontrol's verbs on jobs."""

from functools import partial
from signal import SIGKILL

from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Refused
from shoal_messages.jobs import JobState, Reason, SignalScope
from shoal_messages.policy import Level
from shoal_scheduler.decisions.admission import is_operator
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.selecting import pick
from shoal_state import Job

ON_NODES = (JobState.RUNNING, JobState.SUSPENDED)


def unfinished(job: Job) -> None:
    if job.ending and (job.finished or not job.requeued):
        raise Refused(Error.ALREADY_FINISHED)


def _on_nodes(job: Job) -> None:
    if job.state not in ON_NODES:
        raise Refused(Error.ALREADY_FINISHED if job.ending else Error.PENDING)


def cancel(books: Books, caller: r.Caller, action: r.Cancel) -> Answer:
    picked = pick(books, caller, action.jobs, unfinished)
    if action.at_once:
        kill = partial(e.JobsSignalled, signal=int(SIGKILL), scope=SignalScope.EVERYTHING)
        books.emit_for([job for job in picked.jobs if job.run], kill)
    ending = partial(e.JobsEnding, outcome=JobState.CANCELLED, cancelled_by=caller.uid)
    books.emit_for(picked.jobs, ending)
    return picked.answer()


def signal(books: Books, caller: r.Caller, action: r.Signal) -> Answer:
    picked = pick(books, caller, action.jobs, _on_nodes)
    books.emit_for(picked.jobs, partial(e.JobsSignalled, signal=action.signal, scope=action.scope))
    return picked.answer()


def hold(books: Books, caller: r.Caller, action: r.Hold) -> Answer:
    picked = pick(books, caller, action.jobs, unfinished, not_yours=Error.USER_ID)
    _hold(books, caller, picked.jobs, action.user_may_release)
    running = next((job.label for job in picked.jobs if job.state is JobState.RUNNING), None)
    if not running:
        return picked.answer()
    return picked.answer(
        f"job {running} keeps running, since a hold only keeps a job from starting; "
        f"an administrator can pause it with `scontrol suspend {running}`"
    )


def _hold(books: Books, caller: r.Caller, jobs: list[Job], user_may_release: bool) -> None:
    admin = is_operator(caller, books.state)
    # A user's hold must not replace an administrator's, or the user could release it.
    jobs = [job for job in jobs if admin or job.hold is not Reason.HELD_BY_ADMIN]
    for by_admin in (True, False):
        theirs = [
            job
            for job in jobs
            if by_admin == (admin and not user_may_release and job.spec.user.uid != caller.uid)
        ]
        books.emit_for(theirs, partial(e.JobsHeld, by_admin=by_admin))


def release(books: Books, caller: r.Caller, action: r.Release) -> Answer:
    def check(job: Job) -> None:
        unfinished(job)
        if job.hold is Reason.HELD_BY_ADMIN and not is_operator(caller, books.state):
            raise Refused(Error.ACCESS_DENIED, "an administrator held it, so one must release it")

    picked = pick(books, caller, action.jobs, check, not_yours=Error.USER_ID)
    books.emit_for([job for job in picked.jobs if job.hold], e.JobsReleased)
    return picked.answer()


def requeue(books: Books, caller: r.Caller, action: r.Requeue) -> Answer:
    def check(job: Job) -> None:
        if job.state is JobState.PENDING:
            raise Refused(Error.PENDING)
        if not job.spec.requeue:
            raise Refused(
                Error.DISABLED, "it has no script, or --no-requeue or JobRequeue=0 forbids it"
            )

    picked = pick(books, caller, action.jobs, check)
    running = [job for job in picked.jobs if job.state in ON_NODES]
    books.emit_for(running, partial(e.JobsEnding, outcome=JobState.REQUEUED))
    if action.hold:
        _hold(books, caller, picked.jobs, user_may_release=True)
    books.emit_for(picked.jobs, e.JobsRequeued)
    return picked.answer()


def require_admin(books: Books, caller: r.Caller) -> None:
    if books.state.register.level(caller, books.state.config) < Level.ADMINISTRATOR:
        raise Refused(Error.USER_ID, "only an administrator may do that")


def _require_operator(books: Books, caller: r.Caller) -> None:
    if not is_operator(caller, books.state):
        raise Refused(Error.ACCESS_DENIED, "only an operator or an administrator may do that")


def suspend(books: Books, caller: r.Caller, action: r.Suspend) -> Answer:
    def check(job: Job) -> None:
        _require_operator(books, caller)
        _on_nodes(job)

    picked = pick(books, caller, action.jobs, check)
    books.emit_for([job for job in picked.jobs if job.state is JobState.RUNNING], e.JobsSuspended)
    return picked.answer()


def resume(books: Books, caller: r.Caller, action: r.Resume) -> Answer:
    def check(job: Job) -> None:
        _require_operator(books, caller)
        if job.state is not JobState.SUSPENDED:
            raise Refused(Error.NOT_SUSPENDED)
        if job.run and job.run.lends_cpus:
            raise Refused(Error.BUSY, "it resumes by itself when the job that preempted it ends")

    picked = pick(books, caller, action.jobs, check)
    books.emit_for(picked.jobs, e.JobsResumed)
    return picked.answer()

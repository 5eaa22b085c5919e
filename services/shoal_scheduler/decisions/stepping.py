"""srun and salloc: starting and stopping steps, and giving an allocation back."""

from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Layout, Refused
from shoal_messages.jobs import JobState
from shoal_messages.usage import Exit
from shoal_scheduler.decisions.admission import is_operator
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.preempting import evict
from shoal_scheduler.decisions.reports import outcome_of
from shoal_scheduler.decisions.step_placement import place_step
from shoal_state import Job, Step

MAX_STEPS = 1_000_000


def owned_job(books: Books, caller: r.Caller, job_id: int, *, or_as_admin: bool = False) -> Job:
    if not (job := books.state.jobs.get(job_id)):
        raise Refused(Error.JOB_ID, f"job {job_id} is not in the queue")
    if job.spec.user.uid != caller.uid and not (or_as_admin and is_operator(caller, books.state)):
        raise Refused(Error.ACCESS_DENIED, f"job {job_id} belongs to {job.spec.user.name}")
    return job


def start(books: Books, caller: r.Caller, action: r.StartStep) -> Answer:
    job = owned_job(books, caller, action.job)
    if job.ending:
        raise Refused(Error.ALREADY_DONE, f"job {job.id} is {job.ending.outcome}")
    if not (run := job.run):
        if action.spec.whole_job:
            return Answer(job.id, busy=0, pending=True)
        raise Refused(Error.PENDING)
    for earlier in run.steps.values():  # Its answer may have been forgotten in a long outage.
        if earlier.spec.channel == action.spec.channel:
            return Answer(job.id, layout=Layout(earlier.id, earlier.nodelist))
    if run.steps_started >= MAX_STEPS:
        raise Refused(Error.STEP_LIMIT, f"a job may have {MAX_STEPS:,} steps")
    if not (shares := job.ready and place_step(run, action.spec, books.inventory.groups)):
        return Answer(job.id, busy=run.steps_ended if job.ready else -1)
    step = run.steps_started
    books.emit(e.StepStarted(job.id, step, action.spec, shares), job)
    return Answer(job.id, layout=Layout(step, run.steps[step].nodelist))


def _step(books: Books, caller: r.Caller, job_id: int, step_id: int) -> tuple[Job, Step]:
    job = owned_job(books, caller, job_id, or_as_admin=True)
    if not (step := job.run.steps.get(step_id) if job.run else None):
        known = job.run and step_id < job.run.steps_started
        raise Refused(Error.ALREADY_FINISHED if known else Error.JOB_ID)
    return job, step


def stop(books: Books, caller: r.Caller, action: r.StopStep) -> Answer:
    job, step = _step(books, caller, action.job, action.step)
    if action.signal:
        books.emit(e.StepSignalled(job.id, step.id, action.signal), job)
    # An srun in a script is ended along with its job, and must not cut its tasks' grace short.
    at_once = action.at_once and not job.ending
    by = None if job.ending else caller.uid
    books.emit(e.StepStopping(job.id, step.id, at_once, action.abandoned, by), job)
    return Answer()


def signal(books: Books, caller: r.Caller, action: r.SignalStep) -> Answer:
    job, step = _step(books, caller, action.job, action.step)
    books.emit(e.StepSignalled(job.id, step.id, action.signal), job)
    return Answer()


def relinquish(books: Books, caller: r.Caller, action: r.Relinquish) -> Answer:
    job = owned_job(books, caller, action.job)
    if job.ending or job.spec.payload:
        return Answer(over=True)
    if not job.run or action.outcome is JobState.CANCELLED:
        books.emit(e.JobsEnding([job.id], JobState.CANCELLED, cancelled_by=caller.uid), job)
        return Answer()
    faults = {JobState.OUT_OF_MEMORY: r.Fault.MEMORY, JobState.TIMEOUT: r.Fault.TIME_LIMIT}
    fault = faults.get(action.outcome or JobState.FAILED)
    if job.run.doomed and not fault:
        evict(books, job)
        return Answer()
    outcome, reason = outcome_of(fault, action.exit)
    books.emit(e.ScriptExited(job.id, Exit(action.exit.code, action.exit.signal)), job)
    books.emit(e.JobsEnding([job.id], outcome, reason), job)
    return Answer()

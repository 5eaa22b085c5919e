"""sbatch: a new job, or a forecast for one."""

from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Forecast, Refused
from shoal_messages.requests import Caller, Submit, SubmitMany
from shoal_placement import booked_start
from shoal_scheduler.decisions import admission, dependencies
from shoal_scheduler.decisions.bookings import as_estimate
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.planning import Planner
from shoal_state import Job
from shoal_syntax.tasks import TaskSet, parse_array


def submit(planner: Planner, books: Books, caller: Caller, action: Submit) -> Answer:
    state, config = books.state, books.state.config
    spec = admission.with_defaults(action.spec, state)
    if not admission.is_operator(caller, state) and (spec.nice < 0 or spec.priority):
        raise Refused(Error.ACCESS_DENIED, "only an administrator may raise a job's priority")
    tasks, throttle = _array(action.array, config.max_array_size) if action.array else (None, 0)
    terms = admission.terms_for(books, spec, caller, len(tasks) if tasks else 1)
    admission.check_times(spec, terms, books.now)
    if spec.dependency.conditions:
        spec = replace(spec, dependency=dependencies.checked(state, spec.dependency))
    if len(state.jobs) - len(state.recently_finished) >= config.max_job_count:
        raise Refused(Error.QUEUE_FULL, f"the queue holds MaxJobCount, {config.max_job_count} jobs")
    job = state.next_job_id
    if action.test_only and books.is_catching_up:
        return Answer(pending=True)
    if action.test_only:
        return Answer(job, forecast=_forecast(books, planner, Job(job, spec, terms, "", books.now)))
    books.emit(e.JobSubmitted(job, spec, terms, str(tasks) if tasks else "", throttle))
    books.quotas.notice(state.jobs[job])  # For the next submission of this turn.
    if action.hold:
        books.emit(e.JobsHeld([job]))
    return Answer(job)


def submit_many(planner: Planner, books: Books, caller: Caller, action: SubmitMany) -> Answer:
    jobs: list[int] = []
    try:
        for each in action.jobs:
            jobs.append(submit(planner, books, caller, each).job)
    except Refused as refused:
        return Answer(jobs=tuple(jobs), refusals=(refused.refusal,))
    return Answer(jobs=tuple(jobs))


def _array(text: str, max_size: int) -> tuple[TaskSet, int]:
    try:
        tasks, throttle = parse_array(text)
    except ValueError as error:
        raise Refused(Error.ARRAY, str(error)) from None
    if tasks.last >= max_size:
        raise Refused(Error.ARRAY, f"MaxArraySize allows indexes up to {max_size - 1}")
    return tasks, throttle


def _forecast(books: Books, planner: Planner, job: Job) -> Forecast:
    """Its start in a plan with as many of the jobs in front as there is time to book."""
    forecasts = []
    for terms in job.terms:
        entry = planner.queue.entry_for(job, terms)
        bookings, _ = planner.trial(entry)
        if job.spec.begin <= books.now and bookings.fits_in_line(entry.lane, terms.minutes):
            start = int(books.now)
        elif booking := bookings.book(entry, not_before=job.spec.begin):
            start = booked_start(booking)
        else:
            continue
        slices = bookings.plan.found()
        cpus, nodes = sum(part.cpus for part in slices), [part.node for part in slices]
        start = as_estimate(start, books.now)
        forecasts.append(Forecast(start, cpus, bookings.nodelist(nodes), terms.partition))
    if not forecasts:
        hint = "its nodes are down or drained, or a limit or its reservation's end keeps it out"
        raise Refused(Error.NODE_CONFIG, hint)
    return min(forecasts, key=lambda forecast: forecast.start)

"""sbatch: a new job, or a forecast for one."""

from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Forecast, Refused
from shoal_messages.jobs import JobSpec, Terms
from shoal_messages.requests import Caller, Submit
from shoal_placement import Load
from shoal_scheduler.decisions import admission, dependencies
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.shapes import Shape, place, requests_for
from shoal_syntax import hostlist
from shoal_syntax.tasks import TaskSet, parse_array


def submit(books: Books, caller: Caller, action: Submit) -> Answer:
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
    if action.test_only:
        forecasts = (_forecast(books, spec, each) for each in terms)
        return Answer(job, forecast=min(forecasts, key=lambda forecast: forecast.start))
    books.emit(e.JobSubmitted(job, spec, terms, str(tasks) if tasks else "", throttle))
    books.quotas.notice(state.jobs[job])  # For the next submission of this turn.
    if action.hold:
        books.emit(e.JobsHeld([job]))
    return Answer(job)


def _array(text: str, max_size: int) -> tuple[TaskSet, int]:
    try:
        tasks, throttle = parse_array(text)
    except ValueError as error:
        raise Refused(Error.ARRAY, str(error)) from None
    if tasks.last >= max_size:
        raise Refused(Error.ARRAY, f"MaxArraySize allows indexes up to {max_size - 1}")
    return tasks, throttle


def _forecast(books: Books, spec: JobSpec, terms: Terms) -> Forecast:
    """When there is room, if running jobs use all their time and none that waits goes first."""
    inventory = books.inventory
    requests = requests_for(inventory, Shape(terms.partition, spec.resources, terms.size))
    load, start = Load(inventory.pool, like=books.load), books.now
    runs = [job.run for job in books.state.jobs.values() if job.run and job.run.occupied]
    runs.sort(key=lambda run: run.due_at, reverse=True)
    while not (slices := place(load, requests, books.available)) and runs:
        run = runs.pop()
        start = max(start, run.due_at)
        for share in run.occupied.values():
            load.release(inventory.to_slice(share))
    if not slices:
        raise Refused(Error.NODE_CONFIG, "the nodes that it needs are down or drained")
    nodelist = hostlist.compress(inventory.names[part.node] for part in slices)
    start = min(max(start, spec.begin), books.now + 365 * 86400)
    return Forecast(int(start), sum(part.cpus for part in slices), nodelist, terms.partition)

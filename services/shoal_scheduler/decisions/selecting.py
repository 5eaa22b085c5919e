"""Finding the jobs that a request names."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from shoal_messages.answers import Answer, Error, Refusal, Refused
from shoal_messages.jobs import DEFAULT_QOS
from shoal_messages.requests import Caller, Selection
from shoal_scheduler.decisions.admission import is_operator
from shoal_scheduler.decisions.books import Books
from shoal_state import Job, State
from shoal_syntax.jobids import JobRef
from shoal_syntax.tasks import MAX_SPANS, TaskSet

_MAX_REFUSALS = 1000


class Picked(Struct):
    jobs: list[Job]
    refusals: list[Refusal]
    arrays: list[int]  # In a part of a request: those that it applies to some tasks of.

    def answer(self, *hints: str) -> Answer:
        refusals = tuple(self.refusals[:_MAX_REFUSALS])
        return Answer(jobs=tuple(self.arrays), refusals=refusals, hints=hints)


def combined(earlier: Answer, part: Answer) -> Answer:
    """The answer to the parts of a request so far."""
    arrays = dict.fromkeys((*earlier.jobs, *part.jobs))
    excused = {f"{array}_" for array in arrays}
    refusals = (
        each
        for each in (*earlier.refusals, *part.refusals)
        if each.job[: each.job.find("_") + 1] not in excused
    )
    kept = tuple(islice(refusals, _MAX_REFUSALS))
    return Answer(jobs=tuple(arrays), refusals=kept, hints=earlier.hints or part.hints)


def pick(
    books: Books,
    caller: Caller,
    selection: Selection,
    check: Callable[[Job], object],
    not_yours: Error = Error.ACCESS_DENIED,
) -> Picked:
    """The caller's jobs that `check` does not refuse, with named tasks split off their arrays."""
    state, admin = books.state, is_operator(caller, books.state)
    accepted: dict[int, Job] = {}
    refusals: list[Refusal] = []
    matches, arrays = _matcher(selection), []
    among = None if selection.among is None else set(selection.among)
    for ref in selection.refs or [None]:
        found = list(_named(state, ref, among) if ref else _unfinished(books, caller, selection))
        if ref and not found:
            known = state.standing_of_record(ref.id) is not None and not ref.tasks
            refusals.append(
                Refusal(Error.ALREADY_FINISHED if known else Error.JOB_ID, job=str(ref))
            )
        objections, count = [], len(accepted)
        for job, tasks in found:
            try:
                if not matches(job):
                    continue
                if not admin and job.spec.user.uid != caller.uid:
                    raise Refused(not_yours, f"job {job.label} belongs to {job.spec.user.name}")
                check(job)
                if tasks and job.tasks and len((job.tasks - tasks).spans) > MAX_SPANS:
                    raise Refused(Error.ARRAY, f"it would leave over {MAX_SPANS:,} ranges of tasks")
            except Refused as error:
                objections.append(replace(error.refusal, job=job.label))
            else:
                part = books.split(job, tasks) if tasks else job
                accepted[part.id] = part
                if among is not None:
                    among.add(part.id)
        # Of a whole array, it is enough that the request applies to some tasks.
        refusals += objections if len(accepted) == count or not ref else []
        is_wide = ref and ref.id in state.arrays and not ref.tasks.isdigit()
        if ref and is_wide and among is not None and len(accepted) > count:
            arrays.append(ref.id)
    return Picked(list(accepted.values()), refusals, arrays)


def ids_in_view(books: Books, caller: Caller, selection: Selection) -> Iterable[int]:
    """All that a selection with no references may match, and perhaps others."""
    if selection.among is not None:
        return selection.among
    if is_operator(caller, books.state) and not selection.uids:
        return books.state.jobs
    return sorted(map(attrgetter("id"), books.quotas.jobs_of(selection.uids or (caller.uid,))))


def ids_named(state: State, ref: JobRef) -> Iterable[int]:
    """A reference that finds nothing has its own id, so that it is refused in its turn."""
    if ref.id not in state.arrays:
        return (ref.id,)
    return [job.id for job, _ in _named(state, ref, None)] or (ref.id,)


def _unfinished(books: Books, caller: Caller, selection: Selection) -> Iterator[tuple[Job, None]]:
    jobs = map(books.state.jobs.get, ids_in_view(books, caller, selection))
    return ((job, None) for job in jobs if job and not job.finished)


def _named(
    state: State, ref: JobRef, among: set[int] | None
) -> Iterator[tuple[Job, TaskSet | None]]:
    array, jobs = state.arrays.get(ref.id), state.jobs
    if not array:
        if ref.id in jobs and not ref.tasks:
            yield jobs[ref.id], None
        return
    wanted = TaskSet.parse(ref.tasks) if ref.tasks else None
    span = (wanted.first, wanted.last) if wanted else ()
    if among is not None and len(among) < min(len(wanted or array.tasks), array.ids.single_count):
        ids: Iterable[int] = sorted(among)
    else:
        ids = [*(job_id for _, job_id in array.ids.singles(*span)), *array.ids.groups]
    for job in filter(None, map(jobs.get, ids)):
        if job.array_id != ref.id or not (among is None or job.id in among):
            continue
        if not wanted or (job.task is not None and job.task in wanted):
            yield job, None
        elif job.tasks and (shared := job.tasks & wanted):
            yield job, None if job.finished else shared


def _matcher(selection: Selection) -> Callable[[Job], bool]:
    filters: list[tuple[tuple[object, ...], Callable[[Job], object]]] = [
        (selection.uids, lambda job: job.spec.user.uid),
        (selection.names, lambda job: job.spec.name),
        (selection.states, lambda job: job.state),
        (selection.accounts, lambda job: job.spec.account),
        (selection.qos, lambda job: job.spec.qos or DEFAULT_QOS),
        (selection.wckeys, lambda job: job.spec.wckey),
        (selection.reservations, lambda job: job.spec.reservation),
    ]
    given = [(set(wanted), value_of) for wanted, value_of in filters if wanted]
    partitions, nodes = set(selection.partitions), set(selection.nodes)

    def matches(job: Job) -> bool:
        return (
            all(value_of(job) in wanted for wanted, value_of in given)
            and not (partitions and partitions.isdisjoint(job.partitions))
            and not (nodes and nodes.isdisjoint(job.run.nodes if job.run else ()))
        )

    return matches

"""Values that several commands' filters take: job ids, states, users and nodes."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from msgspec.structs import replace

from shoal_config.model import Config, Partition
from shoal_messages.answers import Error
from shoal_messages.jobs import STATE_CODES
from shoal_messages.queries import ClusterView, JobFilter, JobRow, ListJobs, ListSteps
from shoal_messages.requests import Selection
from shoal_submit import identity
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import Failure, error
from shoal_submit.fields import steps
from shoal_submit.fields.nodes import Node, nodes_of
from shoal_submit.options import Values
from shoal_syntax import hostlist
from shoal_syntax.jobids import JobRef, parse_job_ref, split_job_refs
from shoal_syntax.quantities import parse_list
from shoal_syntax.tasks import TaskSet

MAX_JOB_IDS = 200_000
_MOST_NODES_NAMED = 1000  # In a question, which must fit in one message.

_STATES = {word: name for name, code in STATE_CODES.items() for word in (name, code)}


def parse_refs(text: str) -> tuple[JobRef, ...]:
    if len(words := split_job_refs(text)) > MAX_JOB_IDS:
        raise ValueError(f"name at most {MAX_JOB_IDS:,} jobs at once")
    return tuple(map(parse_job_ref, words))


def parse_states(text: str) -> tuple[str, ...]:
    words = parse_list(text.upper())
    if "ALL" in words:
        return tuple(STATE_CODES)
    if unknown := [word for word in words if word not in _STATES]:
        raise ValueError(f"{unknown[0]} is not a state such as PENDING (PD) or RUNNING (R)")
    return tuple(_STATES[word] for word in words)


def parse_hosts(text: str) -> tuple[str, ...]:
    return tuple(hostlist.expand(text))


def named_tasks(tasks: str, job: int, array: int, refs: Sequence[JobRef]) -> TaskSet | None:
    """Of a row's waiting tasks, those that `refs` name one by one; None if they name the row."""
    if not refs or any(ref.id in (job, array) and not ref.tasks for ref in refs):
        return None
    named = (TaskSet.parse(ref.tasks) for ref in refs if ref.id == array)
    return TaskSet.parse(tasks) & TaskSet.union_of(span for each in named for span in each.spans)


def named_part(job: JobRow, refs: Sequence[JobRef]) -> JobRow | None:
    tasks = named_tasks(job.tasks, job.id, job.array_id, refs) if job.tasks else None
    if tasks is None:
        return job
    if len(tasks) == 1:
        return job._replace(task=tasks.first, tasks="")
    return job._replace(tasks=str(tasks)) if tasks else None


async def view_of(
    call: Call, cluster: Cluster, *, with_nodes: bool, only: tuple[str, ...] = ()
) -> ClusterView:
    """Of the partitions, and perhaps the nodes, if PrivateData allows."""
    view, calls = (
        await cluster.view(with_nodes, only),
        {"partitions": "partitions", "nodes": "node"},
    )
    for kind in calls if with_nodes else ["partitions"]:
        if kind in view.access.barred:
            word = " error" * (call.command == "scontrol")
            denied = f"slurm_load_{calls[kind]}{word}: {Error.ACCESS_DENIED.value}"
            raise Failure(denied, hint=f"slurm.conf has PrivateData={kind}")
    return view


async def current_nodes(
    call: Call, cluster: Cluster, named: Sequence[str]
) -> tuple[Config, dict[str, Node]]:
    """In order of name. It may leave out those that are not named, if any are."""
    only = tuple(named) if len(named) <= _MOST_NODES_NAMED else ()
    view = await view_of(call, cluster, with_nodes=True, only=only)
    return view.config, nodes_of(view, view.access.reservations, call.at or call.now())


def partitions_by_node(
    partitions: Iterable[Partition], nodes: Collection[str]
) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in nodes}
    names = frozenset(nodes)
    for partition in partitions:
        for name in partition.members & names:
            found[name].append(partition.name)
    return found


async def running_steps(cluster: Cluster, wanted: JobFilter) -> list[JobRow]:
    """Of the jobs that match, whatever states were asked for: only those named, if any are."""
    wanted = replace(wanted, selection=replace(wanted.selection, states=("RUNNING", "SUSPENDED")))
    jobs = [job async for job in cluster.jobs(wanted, "array_id", "task")]
    started = []
    if attempts := [(job.id, job.attempt) for job in jobs if job.steps]:
        question = ListSteps(attempts, JobRow._fields, running=True)
        started = [JobRow(*row) async for rows in cluster.pages(question) for row in rows]
    return steps.named(steps.with_scripts(jobs, started), wanted.selection.refs)


async def is_in_queue(cluster: Cluster, ref: JobRef) -> bool:
    """Whether the job, or any task of its array, is there in any state."""
    job = Selection(refs=(JobRef(ref.id),), states=tuple(STATE_CODES))
    return bool([page async for page in cluster.pages(ListJobs(JobFilter(job), ("id",)))])


async def ids_of(names: Iterable[str], complaint: str, *, group: bool = False) -> tuple[int, ...]:
    ids = []
    for name in names:
        try:
            ids.append(await identity.id_of(name, group=group))
        except KeyError:
            raise error(f"{complaint}: {name}") from None
    return tuple(ids)


def selection_from(values: Values, uids: tuple[int, ...]) -> Selection:
    """Options whose keys are Selection's fields fill them."""
    return Selection(uids=uids, **{key: values[key] for key in values.keys() & _SELECTION_KEYS})


_SELECTION_KEYS = set(Selection.__struct_fields__) - {"uids", "among"}


async def rounds(call: Call, seconds: int) -> AsyncIterator[None]:
    """Once, or for --iterate every so many seconds until the caller goes."""
    yield
    while seconds:
        call.print("")
        call.checkpoint(patience_s=60)
        await asyncio.sleep(seconds)
        yield

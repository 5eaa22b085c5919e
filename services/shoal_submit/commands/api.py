"""The Python API's other end. It takes one call on standard input, and prints one reply."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec

from shoal_bus.calls import Unreachable
from shoal_messages import api
from shoal_messages.answers import Error
from shoal_messages.jobs import JobState
from shoal_messages.queries import Await, JobFilter, JobRow, ListEvents
from shoal_messages.requests import Cancel, Selection
from shoal_state.timeline import decode_timing
from shoal_submit import bulk, filters, gathering
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import Failure, error
from shoal_submit.fields.texts import STATE_NAMES
from shoal_submit.options import Command, Values
from shoal_syntax.jobids import JobRef
from shoal_syntax.tasks import TaskSet

_WAIT_PATIENCE_S = 86_400  # For the cluster to come back.
_NOTHING_TO_CANCEL = (Error.ALREADY_DONE, Error.ALREADY_FINISHED, Error.JOB_ID)
# Those that `_job` reads. Priorities and planned starts would take long to work out.
_COLUMNS = (
    *("id", "array_id", "task", "tasks", "name", "username", "partition"),
    *("state", "reason", "exit_code", "exit_signal", "hosts", "timing"),
)
_decode = msgspec.msgpack.Decoder(api.ApiCall).decode


async def run(call: Call, cluster: Cluster, _values: Values, _operands: list[str]) -> int:
    ids: list[int] = []
    try:
        match wanted := _decode(await gathering.read(call, "", api.MAX_CALL_BYTES)):
            case api.SubmitAll():
                await bulk.submit_all(call, cluster, wanted.drafts, ids)
                reply = api.Reply(ids=ids)
            case api.CancelAll():
                reply = await _cancel(cluster, _refs(wanted.ids))
            case api.Find():
                reply = await _find(call, cluster, wanted)
            case api.Follow():
                reply = await _follow(call, cluster, wanted)
    except Failure as failure:
        lines = (line.removeprefix("{command}: ").removeprefix("error: ") for line in failure.lines)
        reply = api.Reply("; ".join(filter(None, (" ".join(lines), failure.hint))), ids)
    except (Unreachable, msgspec.DecodeError) as problem:
        reply = api.Reply(str(problem), ids)
    call.write(msgspec.msgpack.encode(reply))
    return 0


def _refs(text: str) -> tuple[JobRef, ...]:
    try:
        if not (refs := filters.parse_refs(text)) or any(ref.step for ref in refs):
            raise ValueError("give the ids of jobs, arrays or tasks")
    except ValueError as problem:
        raise error(Error.JOB_ID.value, hint=str(problem)) from None
    return refs


async def _cancel(cluster: Cluster, refs: tuple[JobRef, ...]) -> api.Reply:
    for refusal in (await cluster.ask(Cancel(Selection(refs=refs)))).refusals:
        if refusal.error not in _NOTHING_TO_CANCEL:
            raise error(refusal.error.value, hint=refusal.hint)
    return api.Reply()


async def _named(cluster: Cluster, refs: tuple[JobRef, ...]) -> list[api.Job]:
    by_id: dict[int, list[JobRef]] = {}
    for ref in refs:
        by_id.setdefault(ref.id, []).append(ref)
    wanted, jobs = JobFilter(Selection(refs=refs), history=True), list[api.Job]()
    async for row in _rows(cluster, wanted):
        naming = [*by_id.get(row.id, ()), *by_id.get(row.array_id, ())]
        jobs += map(_job, filter(None, [filters.named_part(row, naming)]))
    if unknown := by_id.keys() - {each for job in jobs for each in (job.id, job.array)}:
        raise error(Error.JOB_ID.value, hint=f"there is no job {by_id[min(unknown)][0]}")
    return jobs


async def _find(call: Call, cluster: Cluster, wanted: api.Find) -> api.Reply:
    if not wanted.ids:
        uids = await filters.ids_of(filter(None, [wanted.user]), "Invalid user")
        rows = _rows(cluster, JobFilter(Selection(uids=uids)))
        return api.Reply(jobs=[_job(row) async for row in rows])
    refs = _refs(wanted.ids)
    if not wanted.wait_s:
        return api.Reply(jobs=await _named(cluster, refs))

    call.checkpoint(_WAIT_PATIENCE_S)
    give_up = time.monotonic() + wanted.wait_s
    while time.monotonic() < give_up:
        try:
            jobs = await _named(cluster, refs)
            if not (unfinished := [job for job in jobs if not job.finished]):
                return api.Reply(jobs=jobs, finished=True)
            async with asyncio.timeout(give_up - time.monotonic()):
                # The last is likely to end last, so few rounds are needed.
                await cluster.has_come(_end_of(unfinished[-1], refs))
        except Unreachable:
            await asyncio.sleep(1)
        except TimeoutError:
            break
    return api.Reply()


def _end_of(job: api.Job, refs: tuple[JobRef, ...]) -> Await:
    whole_array = any(ref.id == job.array and not ref.tasks for ref in refs)
    if not job.array or whole_array:
        return Await(job.array or job.id)
    task = TaskSet.parse(job.waiting_tasks).last if job.task is None else job.task
    return Await(job.array, task=task)


async def _follow(call: Call, cluster: Cluster, wanted: api.Follow) -> api.Reply:
    """For some of an array's tasks it gives the whole array's events, until those have finished."""
    ref = _refs(wanted.job)[0]
    if not wanted.after.position:
        await _named(cluster, (ref,))
    call.checkpoint(_WAIT_PATIENCE_S)
    after = wanted.after
    while True:
        try:
            if ref.tasks:
                finished = all(job.finished for job in await _named(cluster, (ref,)))
            else:
                finished = await cluster.has_come(Await(ref.id, at_once=True))
            page = await cluster.events(ListEvents(after, jobs=(ref.id,), wait=not finished))
        except Unreachable:
            await asyncio.sleep(1)
            continue
        if page.entries or finished:
            return api.Reply(events=page, finished=finished and not page.more)
        after = page.reached


def _rows(cluster: Cluster, wanted: JobFilter) -> AsyncIterator[JobRow]:
    return cluster.jobs(wanted, "array_id", "task", columns=_COLUMNS)


def _job(row: JobRow) -> api.Job:
    at, in_array = decode_timing(row.timing), row.task is not None or bool(row.tasks)
    return api.Job(
        id=row.id,
        array=row.array_id if in_array else None,
        task=row.task,
        waiting_tasks=row.tasks,
        name=row.name,
        user=row.username,
        partition=row.partition,
        state=JobState(STATE_NAMES[row.state]),
        reason=row.reason,
        exit_code=row.exit_code,
        exit_signal=row.exit_signal,
        nodes=tuple(row.hosts),
        submitted_at=at.submitted,
        started_at=at.started or None,
        ended_at=at.ended or None,
    )


API = Command(api.COMMAND, "", "Serve one call of the Python API.", (), run)

"""stail and serror: a job's output and errors. The client reads the file, as the user."""

import asyncio
from contextlib import suppress
from functools import partial

from shoal_bus.calls import Unreachable
from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter, JobRow
from shoal_messages.requests import Selection
from shoal_submit import filters
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import error
from shoal_submit.fields import texts
from shoal_submit.fields.model import decode_facts, decode_spec
from shoal_submit.options import HELP_WITH_H, Command, Option, Values
from shoal_syntax.jobids import JobRef, parse_job_ref
from shoal_syntax.quantities import parse_count

_CHUNK_BYTES = 1 << 20
_POLL_S = 0.2  # The file may be written from another host, where no notice of a change would come.
_UNFINISHED = ("PD", "R", "S", "CG")


async def _run(
    call: Call, cluster: Cluster, values: Values, operands: list[str], *, errors: bool
) -> int:
    try:
        [ref] = map(parse_job_ref, operands)
    except ValueError:
        raise error("one job id is needed, such as 123 or 123_4") from None
    follow, job = "follow" in values, await _find(cluster, ref)
    while not job.started_at:
        if job.ended_at or not follow:
            state = "never started" if job.ended_at else "has not started; -f waits for it"
            raise error(f"job {ref} has no output", hint=f"it {state}")
        await asyncio.sleep(5 * _POLL_S)
        job = await _find(cluster, ref)
    facts = decode_facts(job.facts)
    files = texts.job_files(job.id, job.array_id, job.task, job.tasks, decode_spec(job.spec), facts)
    path = (errors and files.stderr) or files.stdout
    try:
        if follow and job.state in _UNFINISHED:
            await _follow(call, cluster, ref, path, values.get("lines"))
        await _copy_new(call, path, values.get("lines"))
    except OSError as problem:
        raise error(f"cannot read {path}: {problem}", hint=facts.detail) from None
    return 0


async def _find(cluster: Cluster, ref: JobRef) -> JobRow:
    found: list[JobRow] = []
    async for job in cluster.jobs(JobFilter(Selection(refs=(ref,)), history=True)):
        found += filter(None, [filters.named_part(job, (ref,))])
        if len(found) > 1 or (found and found[0].tasks):
            raise error(
                f"job {ref} is an array", hint=f"name one task, such as {ref.id}_{job.task or 1}"
            )
    if not found:
        raise error(Error.JOB_ID.value)
    return found[0]


async def _follow(call: Call, cluster: Cluster, ref: JobRef, path: str, lines: int | None) -> None:
    """Until the job has ended."""
    while True:
        for _ in range(5):
            with suppress(OSError):  # The job may not have made the file yet.
                await _copy_new(call, path, lines)
            await asyncio.sleep(_POLL_S)
        with suppress(Unreachable):
            if (await _find(cluster, ref)).state not in _UNFINISHED:
                return


async def _copy_new(call: Call, path: str, lines: int | None) -> None:
    if call.resume.offset is None:
        call.resume.offset = 0 if lines is None else await _start_of_last(call, path, lines)
    while True:
        size, data = await call.read_at(path, call.resume.offset, _CHUNK_BYTES)
        if size < call.resume.offset:  # Truncated, as by a new attempt.
            call.resume.offset = 0
            continue
        if not data or not size:
            return
        call.write(data)
        call.resume.offset += len(data)
        call.checkpoint(patience_s=60)


async def _start_of_last(call: Call, path: str, lines: int) -> int:
    size, _ = await call.read_at(path, 0, 0)
    end = size - 1  # The last line's own end does not count.
    while lines and end > 0:
        start = max(end - _CHUNK_BYTES, 0)
        _, data = await call.read_at(path, start, end - start)
        if (found := data.count(b"\n")) >= lines:
            return start + len(data.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - found, start
    return 0 if lines else size


_OPTIONS = (
    Option("-f --follow", "wait for the job, and keep printing until it ends"),
    Option("-n --lines=N", "begin with the last N lines", parse_count),
    HELP_WITH_H,
)
STAIL = Command("stail", "JOB_ID", "Print a job's output.", _OPTIONS, partial(_run, errors=False))
SERROR = Command("serror", "JOB_ID", "Print a job's errors.", _OPTIONS, partial(_run, errors=True))

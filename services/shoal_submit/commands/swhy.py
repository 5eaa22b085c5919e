"""swhy, which is also `shoal why`."""

from collections.abc import Iterator
from signal import strsignal

from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter, JobRow
from shoal_messages.requests import Selection
from shoal_submit import filters
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import error
from shoal_submit.fields import texts
from shoal_submit.fields.model import Style, decode_facts
from shoal_submit.options import HELP_WITH_H, Command, Values
from shoal_syntax.durations import short, short_limit
from shoal_syntax.tasks import TaskSet
from shoal_syntax.text import printable

_MOST_JOBS = 20
_ENDINGS = {
    "TO": "It reached its time limit of {limit}.",
    "OOM": "It used more memory than it asked for. `seff {job}` says what to ask for.",
    "DL": "It could no longer finish by its deadline.",
    "PR": "It was preempted.",
    "NF": "A node failed under it.",
}


async def run(call: Call, cluster: Cluster, _values: Values, operands: list[str]) -> int:
    try:
        if not (refs := filters.parse_refs(",".join(operands))):
            raise ValueError("give a job id")
    except ValueError as problem:
        raise error(Error.JOB_ID.value, hint=str(problem)) from None
    wanted, style, count = JobFilter(Selection(refs=refs), history=True), Style.of(call), 0
    async for job in cluster.jobs(wanted, "array_id", "-tasks", "task"):
        if count < _MOST_JOBS and (named := filters.named_part(job, refs)):
            label = texts.job_label(named.array_id, named.task, named.tasks, 0, style)
            state = texts.STATE_NAMES[job.outcome] + f" ({job.reason})" * (job.outcome == "PD")
            lines = (
                await _waiting(cluster, named, label, style)
                if job.outcome == "PD"
                else _history(job, label, style)
            )
            if job.outcome in ("R", "S") and (answer := await cluster.explain(job.id)):
                lines = [*lines, *answer.lines]
            call.print(f"Job {label} is {state}.", *(f"  {printable(line)}" for line in lines))
            count += 1
    if not count:
        raise error(Error.JOB_ID.value)
    return 0


async def _waiting(cluster: Cluster, job: JobRow, label: str, style: Style) -> list[str]:
    tasks = job.tasks or ("" if job.task is None else str(job.task))
    if not (answer := await cluster.explain(job.id, tasks)):
        return ["The scheduler is not answering, so no more is known."]
    if answer.over:
        return ["It has only just left the queue."]
    subject = "Its first task" if job.tasks and len(TaskSet.parse(job.tasks)) > 1 else "It"
    return [
        *[f"It has been requeued; `sacct -D -j {label}` has its earlier runs."] * bool(job.attempt),
        *answer.lines,
        *[f"It may start from {style.moment(job.eligible_at)}."] * (job.reason == "BeginTime"),
        *(
            f"{subject} should start by {style.moment(start)}, on {nodes}."
            for _, start, nodes in answer.estimates or ()
        ),
    ]


def _history(job: JobRow, label: str, style: Style) -> Iterator[str]:
    detail = decode_facts(job.facts).detail
    if job.started_at:
        ran = short(style.elapsed(job.started_at, job.stopped_at, job.paused_s))
        yield f"It started at {style.moment(job.started_at)} on {job.nodelist}, and has had {ran}."
    if text := _ENDINGS.get(job.outcome):
        yield text.format(limit=short_limit(job.minutes), job=label)
    elif job.cancelled_by is not None:
        who = "its owner" if job.cancelled_by == job.uid else f"uid {job.cancelled_by}"
        yield f"It was cancelled by {who}."
    elif job.outcome == "CA" and job.reason == "Dependency":
        yield "Its dependency could never be met."
    elif job.exit_signal:
        yield f"It was ended by signal {job.exit_signal} ({strsignal(job.exit_signal)})."
    elif job.exit_code:
        # With a cause, the script never ran, and may have no file to show.
        pointer = f" `serror {label}` shows what it said." * (not detail)
        yield f"It exited with code {job.exit_code}.{pointer}"
    if detail:
        yield f"The cause: {detail}."


SWHY = Command("swhy", "JOB_ID...", "Say why a job waits, or what ended it.", (HELP_WITH_H,), run)

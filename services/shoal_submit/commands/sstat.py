"""sstat: what running steps have used so far, as their nodes measure it now."""

import asyncio

import msgspec
from msgspec.structs import replace

from shoal_messages.queries import JobFilter, JobRow, Json, ListSteps
from shoal_messages.requests import Selection
from shoal_messages.usage import Exit, total
from shoal_submit import filters, listing
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands import sacct
from shoal_submit.failures import error
from shoal_submit.fields.model import Style, decode_facts
from shoal_submit.options import HELP_WITH_H, VERBOSE, Command, Option, Values, listed, refused
from shoal_syntax.jobids import JobRef

_DEFAULT = [
    "JobID",
    "AllocTRES",
    "MaxRSS",
    "MaxRSSNode",
    "MaxRSSTask",
    "AveRSS",
    "MinCPU",
    "MinCPUNode",
    "MinCPUTask",
    "AveCPU",
    "NTasks",
    "MaxDiskRead",
    "AveDiskRead",
    "MaxDiskWrite",
    "AveDiskWrite",
]


async def run(call: Call, cluster: Cluster, given: Values, operands: list[str]) -> int:
    values: Values = {"format": _DEFAULT} | given
    if values.get("helpformat"):
        return sacct.print_field_names(call)
    if not (
        refs := values.get("refs", ()) + SSTAT.parse([f"--jobs={','.join(operands)}"])[0]["refs"]
    ):
        raise error("You must give a job id, with -j")
    columns, style = sacct.columns_of(values), Style.of(call, convert="noconvert" not in values)
    call.print(*([] if "noheader" in values else sacct.heading_of(columns, values)))
    for ref in refs:
        steps = []
        async for job in cluster.jobs(
            JobFilter(Selection(refs=(ref,), states=("RUNNING", "SUSPENDED")))
        ):
            if call.user.uid not in (0, job.uid):
                raise error(f"job {ref} belongs to {job.username}: Access/permission denied")
            steps += await _steps(cluster, job, ref, "allsteps" in values)
        if not steps:
            call.complain(f"sstat: error: No steps running for JobId={ref}")
            continue
        rows = await asyncio.gather(*(_measured(cluster, step) for step in steps))
        page = listing.Page.of(JobRow._fields, rows, style=style, cluster="", submit_line="")
        call.print(*page.lines([(field.step, pad) for field, _, pad in columns]))
    return 0


async def _steps(cluster: Cluster, job: JobRow, ref: JobRef, everything: bool) -> list[JobRow]:
    """Unless told which: the first step, or the script if there is none."""
    question = ListSteps([(job.id, job.attempt)], JobRow._fields, running=True)
    steps = [JobRow(*row) async for rows in cluster.pages(question) for row in rows]
    script = job._replace(
        name="batch", cpus=job.head_cpus, nodes=1, hosts=job.hosts[:1], nodelist=job.hosts[0]
    )
    scripts = [script] if job.head_cpus else []
    if ref.step:
        return (
            scripts
            if ref.step == "batch"
            else [step for step in steps if str(step.step) == ref.step]
        )
    return scripts + steps if everything else (steps + scripts)[:1]


async def _measured(cluster: Cluster, step: JobRow) -> JobRow:
    asking = (cluster.live_usage((step.id, step.attempt, node, step.step)) for node in step.hosts)
    facts = replace(decode_facts(step.facts), exit=Exit(usage=total(await asyncio.gather(*asking))))
    return step._replace(facts=Json(msgspec.json.encode(facts).decode()))


SSTAT = Command(
    "sstat",
    "[JOB_ID[.STEP]...]",
    "Show what your running steps have used so far. The fields are sacct's.",
    (
        Option("-j --jobs=IDS", "these jobs or steps", filters.parse_refs, to="refs", repeats=True),
        Option("-a --allsteps", "every running step, and not just the first"),
        listed("-o --format --fields=FIELDS", "fields by name: `JobID,MaxRSS%12`"),
        Option("-e --helpformat", "list the fields"),
        Option("-n --noheader", "print no heading"),
        Option("-p --parsable", "put `|` after each field"),
        Option("-P --parsable2", "put `|` between fields"),
        Option("--noconvert", "leave sizes in their stored units"),
        HELP_WITH_H,
        VERBOSE,
        refused("-i --pidformat", "process ids are not reported"),
    ),
    run,
)

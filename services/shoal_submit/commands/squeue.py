from collections.abc import AsyncIterator, Callable, Mapping, Sequence

from msgspec.structs import replace

from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter, JobRow
from shoal_messages.requests import Selection
from shoal_submit import filters, formats, listing
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import ERROR, Failure, error
from shoal_submit.fields import documents, steps
from shoal_submit.fields.model import Field, Style
from shoal_submit.fields.queue import FIELDS, JOB_FIELDS, STEP_FIELDS
from shoal_submit.options import (
    AT,
    CLUSTERS,
    HELP,
    JOBS_AS_JSON,
    NO_FEDERATION,
    VERBOSE,
    Command,
    Option,
    Values,
    harmless,
    listed,
    refused,
)
from shoal_syntax.durations import parse_seconds
from shoal_syntax.quantities import parse_positive

_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "only_job_state": "%.18i %.2t",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
_SORTS = {"steps": "P", "start": "S", "": "P,t,-p"}
_NEVER_CUT = ("%l", "%L", "%M", "%N", "%R")


async def run(call: Call, cluster: Cluster, given: Values, operands: list[str]) -> int:
    values = with_environment(SQUEUE, call, given)
    if values.get("helpformat"):
        call.print(*(f"{' '.join(field.names):<28} {field.header}" for field in FIELDS))
        return 0
    if operands and ("refs" in values or "steps" in values):  # `-j 7`: the value is optional.
        values["refs"] = (
            values.get("refs", ()) + SQUEUE.parse([f"--jobs={operands.pop(0)}"])[0]["refs"]
        )
    if operands:
        raise error(f"Unrecognized option: {operands[0]}", hint="to name a job, use -j")
    fields = STEP_FIELDS if "steps" in values else JOB_FIELDS
    if "Format" in values:
        columns = formats.parse_names(values["Format"], fields)
    else:
        columns = formats.parse_codes(values.get("format", _default(_FORMATS, values)), fields)
    order = sort_order(values.get("sort", _default(_SORTS, values)), fields)
    wanted = await job_filter(call, cluster, values)
    cluster_name = await cluster.confirm_name(values.get("clusters", ()))
    if "json" in values:
        if "steps" in values:
            raise error("--json is not supported with --steps", hint="choose fields with a format")
        await print_as_json(call, cluster, wanted, order)
        return 0

    async for _ in filters.rounds(call, values.get("iterate", 0)):
        style = Style.of(call, convert="noconvert" not in values)
        heading = [style.banner()] if "long" in values or "iterate" in values else []
        heading += [f"CLUSTER: {cluster_name}"] if cluster_name else []
        heading += formats.lines(columns, [[column.field.header for column in columns]])
        heading = [] if "noheader" in values else heading
        cells = [(column.field.text, _padding(column)) for column in columns]
        if "steps" in values:
            pages = _step_pages(cluster, wanted, order, style)
        else:
            needs = [name for getter, _ in cells for name in getter.needs]
            pages = _job_pages(cluster, wanted, needs, order, style, "array" in values)
        # The heading waits for the answer, so that a failed query never looks like an empty queue.
        async for page in pages:
            call.print(*heading, *page.lines(cells))
            heading = []
            await call.keep_pace()
        call.print(*heading)
    return 0


def _default(by_option: Mapping[str, str], values: Values) -> str:
    return next(text for option, text in by_option.items() if not option or option in values)


def with_environment(command: Command, call: Call, given: Values) -> Values:
    """A format on the command line, of any kind, overrides one in the environment."""
    ambient = command.from_environment(call)
    if given.keys() & {"format", "Format", "long", "start", "summarize", "list_reasons"}:
        ambient = {key: value for key, value in ambient.items() if key.lower() != "format"}
    return ambient | given


def sort_order(text: str, fields: Mapping[str, Field] = JOB_FIELDS) -> list[str]:
    order = []
    for field, descending in formats.parse_sort(f"{text},i", fields):
        for key in field.order:
            order.append(
                key.removeprefix("-")
                if key.startswith("-") == descending
                else f"-{key.removeprefix('-')}"
            )
    return order


async def job_filter(call: Call, cluster: Cluster, values: Values) -> JobFilter:
    uids = await filters.ids_of(values.get("users", ()), "Invalid user")
    selection = filters.selection_from(values, (call.user.uid,) if "me" in values else uids)
    selection = replace(selection, refs=selection.refs + values.get("steps", ()))
    if "start" in values and not selection.states:
        selection = replace(selection, states=("PENDING",))
    if selection.nodes:
        known = (await cluster.config()).groups_by_node
        if unknown := [name for name in selection.nodes if name not in known]:
            raise error(f"Invalid node name {unknown[0]}")
    shows_all = "all" in values or selection.refs or selection.partitions
    over, under = values.get("running_over"), values.get("running_under")
    return JobFilter(
        selection,
        visible_to=None if shows_all else call.caller,
        except_uid=call.user.uid if "notme" in values else None,
        licenses=values.get("licenses", ()),
        elapsed_span=None if over is under is None else (over or 0, under or 2**62),
    )


async def _job_pages(
    cluster: Cluster,
    wanted: JobFilter,
    needs: list[str],
    order: list[str],
    style: Style,
    each_task: bool,
) -> AsyncIterator[listing.Page]:
    found = False
    async for page in listing.pages(cluster, wanted, needs, order, style, each_task=each_task):
        found = True
        yield page
    if not found:
        await _check_lone_id(cluster, wanted.selection)


async def _step_pages(
    cluster: Cluster, wanted: JobFilter, order: list[str], style: Style
) -> AsyncIterator[listing.Page]:
    rows = await filters.running_steps(cluster, wanted)
    if nodes := set(wanted.selection.nodes):
        rows = [step for step in rows if not nodes.isdisjoint(step.hosts)]
    if rows:
        name = (await cluster.config()).rules.cluster
        yield listing.Page.of(
            JobRow._fields, steps.in_order(rows, order), style=style, cluster=name
        )


async def print_as_json(
    call: Call, cluster: Cluster, wanted: JobFilter, order: Sequence[str]
) -> None:
    """One document, written a job at a time. Nothing is written before the query has succeeded."""
    config, before = await cluster.config(), documents.OPENING
    async for job in cluster.jobs(wanted, *order):
        if named := filters.named_part(job, wanted.selection.refs):
            call.write(before + documents.of_job(named, config))
            before = b",\n"
            await call.keep_pace()
    if before == documents.OPENING:
        await _check_lone_id(cluster, wanted.selection)
        call.write(before)
    call.write(documents.closing(config.rules.cluster))


def _padding(column: formats.Column[Field]) -> Callable[[str], str]:
    """As in Slurm, a right-justified length of time or list of nodes is never cut."""
    cut, whole = column.padder(), column.padder(cuts=False)
    if not column.right or column.field.names[0] not in _NEVER_CUT:
        return cut
    return lambda text: cut(text) if text[:1] == "(" else whole(text)


async def _check_lone_id(cluster: Cluster, selection: Selection) -> None:
    """As in Slurm, one unknown id is an error, and an unknown id in a list is not."""
    if len(selection.refs) == 1 and not await filters.is_in_queue(cluster, selection.refs[0]):
        raise Failure(
            f"slurm_load_jobs error: {Error.JOB_ID.value}",
            hint=f"if it ended a while ago, see sacct -j {selection.refs[0]}",
        )


FILTERS = (
    Option(
        "-j --jobs --job[=IDS]",
        "only these jobs",
        filters.parse_refs,
        to="refs",
        bare=(),
        repeats=True,
        complaint=ERROR + "Invalid job id: {value}",
    ),
    listed("-u --user --users=USERS", "only these users' jobs", to="users", env="SQUEUE_USERS"),
    Option("--me", "only your jobs"),
    Option("--notme", "only others' jobs"),
    Option(
        "-t --states=STATES",
        "only these states; `all` adds jobs that ended lately",
        filters.parse_states,
        repeats=True,
        env="SQUEUE_STATES",
        complaint=ERROR + "Invalid job state specified: {value}",
    ),
    listed(
        "-p --partition --partitions=NAMES",
        "only these partitions",
        to="partitions",
        env="SQUEUE_PARTITION",
    ),
    listed("-n --name=NAMES", "only jobs of these names", to="names", env="SQUEUE_NAMES"),
    listed(
        "-A --account --accounts=NAMES", "only these accounts", to="accounts", env="SQUEUE_ACCOUNT"
    ),
    listed("-q --qos=NAMES", "only these qualities of service", env="SQUEUE_QOS"),
    listed("-L --licenses=NAMES", "only jobs that ask for these licences", env="SQUEUE_LICENSES"),
    listed("-R --reservation=NAMES", "only these reservations", to="reservations"),
    Option(
        "-w --nodelist --nodes=HOSTS",
        "only jobs on these nodes",
        filters.parse_hosts,
        to="nodes",
        repeats=True,
    ),
    Option("--running-over=TIME", "only jobs that have run this long", parse_seconds),
    Option("--running-under=TIME", "only jobs that have run less than this", parse_seconds),
    Option("-a --all", "include others' jobs in hidden partitions", env="SQUEUE_ALL"),
    Option("-r --array", "a line for each waiting task", env="SQUEUE_ARRAY"),
    Option("-S --sort=FIELDS", "sort by these; `-` reverses", env="SQUEUE_SORT"),
    Option("-h --noheader", "print no heading"),
)

SQUEUE = Command(
    "squeue",
    "",
    "List the jobs in the queue.",
    (
        *FILTERS,
        Option("-o --format=FORMAT", "fields by code: `%.10i %j`", env="SQUEUE_FORMAT"),
        Option("-O --Format=FIELDS", "fields by name: `JobID,Name:.12`", env="SQUEUE_FORMAT2"),
        Option("--helpFormat --helpformat", "list the fields", to="helpformat"),
        Option("-l --long", "add the time limit and the full state"),
        Option("--start", "list waiting jobs with their start times"),
        Option("--only-job-state", "print only ids and states"),
        Option("-s --steps[=IDS]", "list steps", filters.parse_refs, bare=()),
        Option("-i --iterate=SECONDS", "repeat until interrupted", parse_positive),
        Option("--noconvert", "leave sizes in megabytes"),
        AT,
        CLUSTERS,
        HELP,
        harmless("--expand-patterns", "file names are always filled in"),
        harmless("--hide", "it is the default"),
        harmless("--sibling", "there is one cluster"),
        *NO_FEDERATION,
        VERBOSE,
        refused(
            "-P --priority",
            "a job has one line; sprio has one for each partition",
            "SQUEUE_PRIORITY",
        ),
        *JOBS_AS_JSON,
    ),
    run,
    examples={
        "--me": "your jobs",
        "--start -j 42": "when job 42 should start",
        "-s -j 42": "its running steps",
        "-h -t PD -o '%i %r'": "each waiting job and its reason, for a script",
    },
)

from collections.abc import Callable

from msgspec.structs import replace

from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter, ListJobs
from shoal_messages.requests import Selection
from shoal_submit import filters, formats, listing
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import ERROR, Failure, error
from shoal_submit.fields.model import Field, Style
from shoal_submit.fields.queue import FIELDS, JOB_FIELDS, STEP_FIELDS
from shoal_submit.options import (
    CLUSTERS,
    HELP,
    NO_FEDERATION,
    NO_JSON,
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
_DEFAULT_SORT = "P,t,-p"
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
        default = next(text for key, text in _FORMATS.items() if not key or key in values)
        columns = formats.parse_codes(values.get("format", default), fields)
    order = sort_order(values.get("sort", "S" if "start" in values else _DEFAULT_SORT))
    wanted = await job_filter(call, cluster, values)
    cluster_name = await cluster.confirm_name(values.get("clusters", ()))

    async for _ in filters.rounds(call, values.get("iterate", 0)):
        style = Style.of(call, convert="noconvert" not in values)
        heading = [style.banner()] if "long" in values or "iterate" in values else []
        heading += [f"CLUSTER: {cluster_name}"] if cluster_name else []
        heading += ["".join(column.cell(column.field.header) for column in columns)]
        heading = [] if "noheader" in values else heading
        await _print_jobs(call, cluster, wanted, columns, order, style, heading, values)
    return 0


def with_environment(command: Command, call: Call, given: Values) -> Values:
    """A format on the command line, of any kind, overrides one in the environment."""
    ambient = command.from_environment(call)
    if given.keys() & {"format", "Format", "long", "start", "summarize", "list_reasons"}:
        ambient = {key: value for key, value in ambient.items() if key.lower() != "format"}
    return ambient | given


def sort_order(text: str) -> list[str]:
    order = []
    for field, descending in formats.parse_sort(f"{text},i", JOB_FIELDS):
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
    if steps := values.get("steps"):
        selection = replace(selection, refs=selection.refs + steps)
    if not selection.states and ("start" in values or "steps" in values):
        selection = replace(
            selection, states=("PENDING",) if "start" in values else ("RUNNING", "SUSPENDED")
        )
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


async def _print_jobs(
    call: Call,
    cluster: Cluster,
    wanted: JobFilter,
    columns: list[formats.Column[Field]],
    order: list[str],
    style: Style,
    heading: list[str],
    values: Values,
) -> None:
    """The heading waits for the answer, so that a failed query never looks like an empty queue."""
    each_task, of_steps = "array" in values, "steps" in values
    cells = [(column.field.text, _padding(column)) for column in columns]
    needs = [name for getter, _ in cells for name in getter.needs]
    needs += listing.step_needs(cells) if of_steps else []
    found = False
    async for page in listing.pages(cluster, wanted, needs, order, style, each_task=each_task):
        lines = (
            await listing.with_steps(cluster, page, None, cells, wanted)
            if of_steps
            else page.lines(cells)
        )
        call.print(*([] if found else heading), *lines)
        found = True
        await call.keep_pace()
    if not found:
        await _check_lone_id(cluster, wanted.selection)
        call.print(*heading)


def _padding(column: formats.Column[Field]) -> Callable[[str], str]:
    """As in Slurm, a right-justified length of time or list of nodes is never cut."""
    if not column.right or column.field.names[0] not in _NEVER_CUT:
        return column.cell
    return lambda text: column.cell(text) if text[:1] == "(" else column.overflowing_cell(text)


async def _check_lone_id(cluster: Cluster, selection: Selection) -> None:
    """As in Slurm, one unknown id is an error, and an unknown id in a list is not."""
    if len(selection.refs) == 1:
        job = Selection(
            refs=(replace(selection.refs[0], tasks=""),), states=filters.parse_states("all")
        )
        if not [page async for page in cluster.pages(ListJobs(JobFilter(job), ("id",)))]:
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
        *NO_JSON,
    ),
    run,
)

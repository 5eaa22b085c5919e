"""sq, sfree and sshow: the friendlier views that sites add."""

from collections.abc import Sequence
from itertools import zip_longest

from shoal_bus.fairness import gathered, in_parts
from shoal_submit import filters, listing
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands import squeue
from shoal_submit.commands.scontrol.show import show_jobs
from shoal_submit.commands.scontrol.words import Context
from shoal_submit.failures import error
from shoal_submit.fields.model import Style
from shoal_submit.fields.nodes import Node
from shoal_submit.fields.queue import JOB_FIELDS
from shoal_submit.options import HELP, Command, Option, Values, listed
from shoal_syntax.gres import GPU
from shoal_syntax.text import printable

_BOLD, _RED, _GREEN, _YELLOW, _CYAN = "1", "31", "32", "33", "36"
_JOB_COLOURS = {"RUNNING": _GREEN, "PENDING": _YELLOW, "COMPLETING": _CYAN, "COMPLETED": _CYAN}
_NODE_COLOURS = {"idle": _GREEN, "mixed": _YELLOW, "allocated": _CYAN, "completing": _CYAN}
_QUEUE_FIELDS = ("%i", "%u", "%P", "%j", "%T", "%D", "%C", "gpus", "%M", "%l", "%L", "%R")
_LONGEST_NAME = 30


async def _print_table(
    call: Call,
    heading: Sequence[str],
    rows: Sequence[Sequence[str]],
    state: int,
    colours: dict[str, str],
) -> None:
    """Aligned columns. On a terminal, the column `state` is coloured by its value."""
    coloured = call.stdout_is_terminal and not call.variable("NO_COLOR")

    def paint(text: str, code: str) -> str:
        return f"\033[{code}m{text}\033[0m" if coloured else text

    def line(row: Sequence[str]) -> str:
        cells = list(map(str.ljust, row, widths))
        cells[state] = paint(cells[state], colours.get(row[state], _RED))
        return "  ".join(cells).rstrip()

    widths = list(map(len, heading))
    async for part in in_parts(rows):
        longest = (max(map(len, column)) for column in zip(*part, strict=True))
        widths = list(map(max, zip_longest(widths, longest, fillvalue=0)))
    if heading:
        call.print(paint("  ".join(map(str.ljust, heading, widths)).rstrip(), _BOLD))
    await call.print_all(map(line, rows))


async def _queue(call: Call, cluster: Cluster, given: Values, operands: list[str]) -> int:
    values = SQ.from_environment(call) | given
    if operands:
        values["refs"] = (
            values.get("refs", ()) + SQ.parse([f"--jobs={','.join(operands)}"])[0]["refs"]
        )
    wanted, fields = (
        await squeue.job_filter(call, cluster, values),
        [JOB_FIELDS[name] for name in _QUEUE_FIELDS],
    )
    cells: list[listing.Cell] = [(field.text, str) for field in fields]
    cells[_QUEUE_FIELDS.index("%j")] = JOB_FIELDS["%j"].text, lambda name: name[:_LONGEST_NAME]
    needs = [name for field in fields for name in field.text.needs]
    order = squeue.sort_order(values.get("sort", "-t,P,-p"))
    pages = listing.pages(
        cluster, wanted, needs, order, Style.of(call), each_task="array" in values
    )
    rows = [row async for page in pages for row in page.rows(cells)]
    heading = [] if "noheader" in values else [field.header for field in fields]
    await _print_table(call, heading, rows, _QUEUE_FIELDS.index("%T"), _JOB_COLOURS)
    return 0


def _free(node: Node, partitions: list[str]) -> list[str]:
    """A node that takes no jobs has nothing free."""
    now, built = node.now, node.built

    def share(used: float, total: float, unit: str = "") -> str:
        free = max(total - used, 0) if node.takes_jobs else 0
        return f"{round(free, 1):.10g}/{round(total, 1):.10g}{unit}"

    gpus = [
        f"{gres.model or GPU} "
        + share(sum(held.count for held in now.gres if held.kind == gres.kind), gres.count)
        for gres in built.gres
        if gres.name == GPU
    ]
    return [
        now.name,
        node.state_text(short=False),
        share(now.cpus, built.cpus),
        share(now.memory_mb / 1024, built.memory_mb / 1024, "G"),
        ", ".join(gpus) or "-",
        ",".join(partitions),
        printable(now.reason),
    ]


async def _free_nodes(call: Call, cluster: Cluster, values: Values, operands: list[str]) -> int:
    named = SFREE.parse([f"--nodes={','.join(operands)}"])[0]["nodes"] + values.get("nodes", ())
    config, nodes = await filters.current_nodes(call, cluster, named)
    if unknown := [name for name in named if name not in nodes]:
        raise error(f"Invalid node name {unknown[0]}")
    chosen = (
        partition
        for partition in config.partitions
        if partition.name in values.get("partition", ())
        or ("partition" not in values and partition.shown_to(call.user.uid, call.caller.groups))
    )
    partitions = filters.partitions_by_node(chosen, nodes)
    rows = await gathered(
        _free(nodes[name], partitions[name]) for name in named or nodes if partitions[name]
    )
    heading = ["NODE", "STATE", "FREE_CPUS", "FREE_MEMORY", "FREE_GPUS", "PARTITIONS", "REASON"]
    await _print_table(call, [] if "noheader" in values else heading, rows, 1, _NODE_COLOURS)
    return 0


async def _show(call: Call, cluster: Cluster, values: Values, operands: list[str]) -> int:
    if not "".join(operands).strip(", "):
        raise error("a job id is needed")
    return await show_jobs(Context(call, cluster, values), ",".join(operands), history=True)


SQ = Command("sq", "[JOB_ID...]", "List the queue, readably.", (*squeue.FILTERS, HELP), _queue)
SFREE = Command(
    "sfree",
    "[NODE...]",
    "Show each node's free and total CPUs, memory and GPUs.",
    (
        listed("-p --partition=NAMES", "only these partitions"),
        Option("-n --nodes=HOSTS", "only these nodes", filters.parse_hosts, repeats=True),
        Option("-h --noheader", "print no heading"),
        HELP,
    ),
    _free_nodes,
)
SSHOW = Command(
    "sshow",
    "JOB_ID...",
    "Show all that is known of a job, however long ago it ended.",
    (Option("-o --oneliner", "a line for each job"), HELP),
    _show,
)

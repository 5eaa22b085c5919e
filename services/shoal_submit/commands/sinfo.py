from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from shoal_bus.fairness import gathered
from shoal_config.model import Config, NodeStatus
from shoal_submit import filters, formats
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands.squeue import with_environment
from shoal_submit.failures import ERROR
from shoal_submit.fields.model import Style, by_name
from shoal_submit.fields.nodes import FIELDS, Line, Node, NodeField, Splits
from shoal_submit.options import (
    AT,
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
)
from shoal_syntax.durations import padded
from shoal_syntax.quantities import parse_choice, parse_list, parse_positive
from shoal_syntax.text import printable

_BY_NAME = by_name(FIELDS)
_FORMATS = {  # The first whose options are all given.
    ("list_reasons", "long"): "%20E %12U %19H %6t %N",
    ("list_reasons",): "%20E %9u %19H %N",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
    ("Node", "long"): "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%#N %.6D %.#P %6t",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
    (): "%#P %.5a %.10l %.6D %.6t %N",
}
_LEAST_AUTOMATIC_WIDTH = 9
_RANK = attrgetter("rank")
_STATE_WORDS = {
    "alloc": "allocated",
    "comp": "completing",
    "drng": "draining",
    "maint": "maintenance",
    "mix": "mixed",
    "no_respond": "not_responding",
    "resv": "reserved",
    "unk": "unknown",
} | {
    word: word
    for word in [
        "allocated",
        "blocked",
        "cloud",
        "completing",
        "down",
        "drain",
        "drained",
        "draining",
        "fail",
        "future",
        "idle",
        "inval",
        "mixed",
        "not_responding",
        "planned",
        "power_down",
        "power_up",
        "powered_down",
        "powering_down",
        "powering_up",
        "reboot",
        "reserved",
        "unknown",
    ]
}

StateTest = tuple[tuple[str, bool], ...]  # Words, each wanted or not, that must all hold.


async def run(call: Call, cluster: Cluster, given: Values, _operands: list[str]) -> int:
    values = with_environment(SINFO, call, given)
    if values.get("helpformat"):
        call.print(*(f"{' '.join(field.names):<28} {field.header}" for field in FIELDS))
        return 0
    if "Format" in values:
        columns = formats.parse_names(values["Format"], _BY_NAME)
    else:
        default = next(
            text for keys, text in _FORMATS.items() if all(key in values for key in keys)
        )
        columns = formats.parse_codes(values.get("format", default), _BY_NAME)
    cluster_name = await cluster.confirm_name(values.get("clusters", ()))

    async for _ in filters.rounds(call, values.get("iterate", 0)):
        if "reservation" in values:
            await _print_reservations(call, cluster, heading="noheader" not in values)
            continue
        config, nodes = await filters.current_nodes(call, cluster, values.get("nodes", ()))
        style = Style.of(call)
        lines = _grouped(_each_partition(call, config, nodes, style, values), columns, values)
        _sort(lines, config, values.get("sort", "N" if "Node" in values else "#P,-t"))
        table = await gathered(
            [printable(str(column.field.text(line))) for column in columns] for line in lines
        )
        for index, column in enumerate(columns):
            if column.widest:
                column.width = max([_LEAST_AUTOMATIC_WIDTH, *(len(row[index]) for row in table)])
        if "noheader" not in values:
            call.print(*[style.banner()] * ("long" in values or "iterate" in values))
            call.print(*[f"CLUSTER: {cluster_name}"] * bool(cluster_name))
            table.insert(0, [column.field.header for column in columns])
        await call.print_all(formats.lines(columns, table))
    return 0


async def _print_reservations(call: Call, cluster: Cluster, heading: bool) -> None:
    style, known = Style.of(call), (await cluster.view()).access.reservations
    rows = [("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST")] * heading
    for each in known:
        state, span = "ACTIVE" if each.start <= style.now else "INACTIVE", (each.start, each.end)
        start, end = map(style.moment, span)
        rows.append((each.name, state, start, end, padded(each.end - each.start), each.nodes))
    width = max(len("RESV_NAME"), 0, *(len(each.name) for each in known))
    lines = (
        "{:<{width}}  {:>8}  {:>19}  {:>19}  {:>11}  {}".format(*row, width=width) for row in rows
    )
    call.print(*(lines if known else ["No reservations in the system"]))


def _each_partition(
    call: Call, config: Config, nodes: dict[str, Node], style: Style, values: Values
) -> Iterator[Line]:
    """A line for each chosen partition, with all of its chosen nodes."""
    names = {
        name
        for name in values.get("nodes") or nodes
        if name in nodes and _passes(nodes[name], values)
    }
    for partition in config.partitions:
        if "partitions" in values:
            if partition.name not in values["partitions"]:
                continue
        elif "all" not in values and not partition.shown_to(call.user.uid, call.caller.groups):
            continue
        members = map(nodes.__getitem__, partition.members & names)
        yield Line(partition, sorted(members, key=_RANK), style)


def _passes(node: Node, values: Values) -> bool:
    if ("dead" in values and node.now.responding) or (
        "responding" in values and not node.now.responding
    ):
        return False
    if tests := values.get("states"):
        words = {node.base_state, node.state, *node.flags}
        words |= {"allocated"} if node.now.jobs else set()
        return any(all((word in words) == wanted for word, wanted in test) for test in tests)
    return "list_reasons" not in values or node.now.status is not NodeStatus.UP


def _grouped(
    lines: Iterator[Line], columns: list[formats.Column[NodeField]], values: Values
) -> list[Line]:
    """One line for each set of nodes that would look alike."""
    if "Node" in values:
        return [replace(line, nodes=[node]) for line in lines for node in line.nodes]
    fields = [column.field for column in columns]
    splits = {Splits.ALWAYS} | ({Splits.IF_EXACT} if "exact" in values else set())
    of_nodes = [field.key for field in fields if field.splits in splits]
    of_partitions = [field.key for field in fields if field.splits is Splits.BY_PARTITION]
    names_partitions = any(field.header == "PARTITION" for field in fields)
    keeps_empty = names_partitions and "list_reasons" not in values
    looks: dict[int, tuple[object, ...]] = {}  # By rank, since a node may be in many partitions.
    groups: dict[object, Line] = {}
    for line in lines:
        alike: dict[object, list[Node]] = {(): []} if keeps_empty and not line.nodes else {}
        for node in line.nodes:
            if node.rank not in looks:
                alone = Line(line.partition, [node], line.style)
                looks[node.rank] = tuple([key(alone) for key in of_nodes])
            alike.setdefault(looks[node.rank], []).append(node)
        shared = tuple(key(line) for key in of_partitions)
        for look, nodes in alike.items():
            groups.setdefault((shared, look), replace(line, nodes=[])).nodes += nodes
    for line in groups.values():
        line.nodes = sorted({node.rank: node for node in line.nodes}.values(), key=_RANK)
    return list(groups.values())


def _sort(lines: list[Line], config: Config, text: str) -> None:
    positions = {partition.name: index for index, partition in enumerate(config.partitions)}
    for item in reversed(parse_list(text)):
        [(field, descending)] = formats.parse_sort(item, _BY_NAME)
        as_configured = "#" in item and field.header == "PARTITION"
        key = (lambda line: positions[line.partition.name]) if as_configured else field.key
        lines.sort(key=key, reverse=descending)


def _parse_states(text: str) -> tuple[StateTest, ...]:
    return tuple(
        tuple(
            (_STATE_WORDS[parse_choice(word.lstrip("~"), _STATE_WORDS)], not word.startswith("~"))
            for word in item.split("&")
        )
        for item in parse_list(text)
    )


SINFO = Command(
    "sinfo",
    "",
    "List partitions and nodes.",
    (
        listed(
            "-p --partition=NAMES", "only these partitions", to="partitions", env="SINFO_PARTITION"
        ),
        Option("-n --nodes=HOSTS", "only these nodes", filters.parse_hosts, repeats=True),
        Option(
            "-t --states=STATES",
            "only nodes in these states; `&` joins and `~` negates",
            _parse_states,
            repeats=True,
            complaint=ERROR + 'Bad state string: "{value}"',
        ),
        Option("-d --dead", "only nodes that do not respond"),
        Option("-r --responding", "only nodes that respond"),
        Option("-a --all", "include hidden partitions, and those closed to you", env="SINFO_ALL"),
        Option("-N --Node", "a line for each node in each partition"),
        Option("-e --exact", "join nodes only if their hardware is the same"),
        Option("-s --summarize", "a line for each partition"),
        Option("-l --long", "more fields"),
        Option("-R --list-reasons", "why nodes are down or drained"),
        Option("-T --reservation", "list reservations"),
        Option("-o --format=FORMAT", "fields by code: `%P %.6D %N`", env="SINFO_FORMAT"),
        Option("-O --Format=FIELDS", "fields by name: `NodeHost:10,GresUsed`"),
        Option("--helpFormat --helpformat", "list the fields", to="helpformat"),
        Option("-S --sort=FIELDS", "sort by these; `-` reverses", env="SINFO_SORT"),
        Option("-h --noheader", "print no heading"),
        Option("-i --iterate=SECONDS", "repeat until interrupted", parse_positive),
        AT,
        CLUSTERS,
        HELP,
        harmless("-F --future", "FUTURE nodes are always listed, as down"),
        harmless("--hide", "it is the default"),
        harmless("--noconvert", "sizes are always in megabytes"),
        *NO_FEDERATION,
        VERBOSE,
        *NO_JSON,
    ),
    run,
    examples={
        "-s": "how many nodes of each partition are in use",
        "-N -O NodeHost,Gres:30,GresUsed:30": "each node's GPUs, and those in use",
        "-R": "why nodes are out of service",
    },
)

"""A job's resources as requests to the placement core."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from shoal_config.model import Config, Memory, Partition, Per, Sharing
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import Resources, Sizing
from shoal_messages.policy import Tres
from shoal_placement import Demand, Load, MemoryUnit, NodeSet, Request, Slice
from shoal_scheduler.decisions.inventory import Inventory
from shoal_syntax import constraints
from shoal_syntax.gres import GPU, Gres
from shoal_syntax.quantities import MAX_COUNT

MAX_TASKS_PER_NODE = 512  # With --overcommit, where CPUs set no bound.

_UNITS = {Per.NODE: MemoryUnit.PER_NODE, Per.CPU: MemoryUnit.PER_CPU, Per.GPU: MemoryUnit.PER_GPU}


class Shape(Struct, frozen=True, cache_hash=True):
    """All that placement needs to know of a job. Jobs of one shape are interchangeable to it."""

    partition: str
    resources: Resources
    size: Sizing


def place(load: Load, requests: Sequence[Request], available: NodeSet) -> list[Slice]:
    for request in requests:
        if slices := load.find(request, available):
            return slices
    return []


def build_requests(inventory: Inventory, shape: Shape) -> list[Request]:
    """The ways to place a shape, best first. Raises Refused if it names what does not exist."""
    asked = shape.resources
    base = _demand(inventory, shape)
    built_so = _built_as_asked(inventory, asked)
    preferred = _choices(inventory, asked.prefer) if asked.prefer else []
    requests = []
    for choice in preferred + _choices(inventory, asked.constraint):
        counted = min(sum(count for _, count in choice.counts), MAX_COUNT)
        least = base.min_nodes if asked.min_nodes else max(base.min_nodes, counted)
        demand = replace(
            base,
            featured=choice.nodes & built_so,
            quotas=choice.counts,
            min_nodes=least,
            max_nodes=max(base.max_nodes, least),
        )
        requests.append(Request(inventory.pool, demand))
    return requests


def _built_as_asked(inventory: Inventory, asked: Resources) -> NodeSet:
    def suffices(sockets: int, cores: int, threads: int, tmp_disk_mb: int) -> bool:
        return (
            sockets >= asked.sockets_per_node
            and cores >= asked.cores_per_socket
            and threads >= asked.threads_per_core
            and tmp_disk_mb >= asked.tmp_disk_mb
        )

    traits = "sockets", "cores_per_socket", "threads_per_core", "tmp_disk_mb"
    return inventory.where(traits, suffices)


_by_size = lru_cache(maxsize=64)(Inventory.by_size)
up_to_each_memory = lru_cache(maxsize=64)(Inventory.up_to_each_memory)
_cached_requests = lru_cache(maxsize=4096)(build_requests)


def requests_for(inventory: Inventory, shape: Shape) -> list[Request]:
    """The totals play no part, so the requests that sized a job serve to place it too."""
    rates = replace(shape.size, nodes=0, tasks=0, cpus=0, memory_mb=0, gpus=0)
    return _cached_requests(inventory, Shape(shape.partition, shape.resources, rates))


@lru_cache(maxsize=4096)
def fits_when_idle(inventory: Inventory, shape: Shape, nodes: NodeSet) -> bool:
    return bool(place(inventory.idle, requests_for(inventory, shape), nodes))


@lru_cache(maxsize=4096)
def grants(inventory: Inventory, shape: Shape, nodes: NodeSet) -> dict[NodeSet, Tres]:
    """What a job would be given on these nodes, and on each size of them alone, if they were idle.

    That can be more than it asks for: whole cores, or whole nodes.
    """
    requests, found = requests_for(inventory, shape), {}
    for within in (nodes, *_by_size(inventory, nodes)):
        if slices := place(inventory.idle, requests, within)[: shape.resources.min_nodes or None]:
            found[within] = inventory.tres_of(slices, shape.partition)
    return found


def _choices(inventory: Inventory, expression: str) -> list[constraints.Choice]:
    def nodes_with(feature: str) -> NodeSet:
        if nodes := inventory.where(("features",), lambda features: feature in features):
            return nodes
        known = sorted({name for group in inventory.config.nodes for name in group.features})
        raise ValueError(f"no node has {feature}; the features are: {', '.join(known) or 'none'}")

    try:
        return constraints.evaluate(expression, nodes_with)
    except ValueError as error:
        raise Refused(Error.FEATURE, str(error)) from None


def _demand(inventory: Inventory, shape: Shape) -> Demand:
    asked, size, config = shape.resources, shape.size, inventory.config
    partition = config.partitions_by_name[shape.partition]
    required = inventory.named(asked.nodelist)
    allowed = inventory.nodes_in[partition.name] & ~inventory.named(asked.exclude)
    if 0 < asked.max_nodes < required.bit_count():  # Slurm then reads the list as "any of".
        allowed, required = allowed & required, 0
    min_nodes, max_nodes = _node_range(asked, partition, required.bit_count())

    per_node = [*asked.gres, *asked.gpus_per_node]
    spread_gpus = asked.gpus or asked.gpus_per_task or asked.gpus_per_socket
    gpus = spread_gpus or next((gres for gres in per_node if gres.name == GPU), None)
    others = [gres for gres in per_node if gres is not gpus]
    _check_distinct(inventory, [gpus, *others] if gpus else others)

    memory_unit, memory_mb = _memory(size.memory, config)
    sharing = partition.oversubscribe
    shares_cpus = sharing.mode is Sharing.FORCE or asked.oversubscribe
    whole_nodes = sharing.mode is Sharing.EXCLUSIVE or config.select_type == "select/linear"
    task_ceiling = MAX_TASKS_PER_NODE if asked.overcommit and asked.tasks else 0
    threads = asked.threads_per_core or asked.tasks_per_core * size.cpus_per_task
    evenly = (asked.spread, asked.overcommit, asked.exclusive, whole_nodes, asked.tasks_per_node)
    return Demand(
        allowed=allowed,
        featured=allowed,
        required=required,
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        tasks=asked.tasks,
        tasks_per_node=asked.tasks_per_node or task_ceiling,
        max_tasks_per_socket=asked.tasks_per_socket,
        cpus_per_task=0 if asked.overcommit else size.cpus_per_task,
        min_cpus_per_node=max(size.min_cpus_per_node, size.cpus_per_task),
        max_threads_per_core=min(threads, MAX_COUNT),
        memory_unit=memory_unit,
        memory_mb=memory_mb,
        gpu_kinds=inventory.kinds_of(gpus) if gpus else 0,
        gpus=count_of(asked.gpus),
        gpus_per_node=0 if spread_gpus else count_of(gpus),
        gpus_per_socket=count_of(asked.gpus_per_socket),
        gpus_per_task=count_of(asked.gpus_per_task),
        cpus_per_gpu=size.cpus_per_gpu,
        gres=tuple((inventory.kinds_of(gres), gres.count) for gres in others),
        jobs_per_cpu=sharing.jobs_per_cpu if shares_cpus else 1,
        whole_nodes=asked.exclusive or whole_nodes,
        contiguous=asked.contiguous,
        most_nodes=asked.spread or (asked.max_nodes > 0 and not asked.use_min_nodes),
        balanced=any(evenly),
    )


def count_of(gres: Gres | None) -> int:
    return min(gres.count, MAX_COUNT) if gres else 0


def _node_range(asked: Resources, partition: Partition, named: int) -> tuple[int, int]:
    least = max(asked.min_nodes, named, 1)
    if not asked.min_nodes or asked.max_nodes >= partition.min_nodes:
        least = max(least, partition.min_nodes)
    most = asked.max_nodes or asked.tasks or count_of(asked.gpus)
    return least, max(least, min(most, partition.max_nodes or most))


def _memory(memory: Memory | None, config: Config) -> tuple[MemoryUnit, int]:
    if memory is None or (config.select_parameters and "MEMORY" not in config.select_parameters):
        return MemoryUnit.PER_NODE, 0
    return (_UNITS[memory.per], memory.mb) if memory.mb else (MemoryUnit.ALL, 0)


def _check_distinct(inventory: Inventory, wanted: Sequence[Gres]) -> None:
    seen = 0
    for gres in wanted:
        if seen & (kinds := inventory.kinds_of(gres)):
            raise Refused(Error.GRES, f"{gres.kind} is asked for in two ways; keep one")
        seen |= kinds

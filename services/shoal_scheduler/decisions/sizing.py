"""A job's size in a partition: defaults filled in, limits applied, and proof that it can run."""

from functools import lru_cache

from msgspec.structs import replace

from shoal_config.model import Config, Memory, Partition, Per
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import Resources, Sizing
from shoal_placement import Slice
from shoal_scheduler.decisions.diagnosis import why_never
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.shapes import Shape, count_of, place, requests_for
from shoal_syntax.gres import GPU
from shoal_syntax.quantities import MAX_COUNT, format_size


@lru_cache(maxsize=4096)
def size_in(inventory: Inventory, name: str, asked: Resources) -> Sizing:
    """Raises Refused if the job could not run even on an idle partition."""
    config = inventory.config
    partition = config.partitions_by_name[name]
    rates = _within_cap(_defaults(asked, partition, config), asked, partition, config)
    shape = Shape(name, asked, rates)
    trial = place(inventory.idle, requests_for(inventory, shape), inventory.pool.everything)
    if not trial:
        raise why_never(inventory, shape)
    _check_node_cap(trial, asked, partition, config)
    return _totals(rates, asked, asked.min_nodes or len(trial), trial[0])


def _defaults(asked: Resources, partition: Partition, config: Config) -> Sizing:
    memory = asked.memory
    mb_per_gpu = partition.default_mb_per_gpu or config.default_mb_per_gpu
    if not memory and asked.wants_gpus and mb_per_gpu:
        memory = Memory(mb_per_gpu, Per.GPU)
    memory = memory or partition.default_memory or config.default_memory
    if not memory and "MEMORY" in config.select_parameters:  # As in Slurm: the whole node's.
        memory = Memory(0)
    cap = partition.max_memory or config.max_memory
    if cap and not (memory and memory.mb):
        memory = cap
    cpus_per_gpu = asked.cpus_per_gpu or asked.tasks_per_gpu * (asked.cpus_per_task or 1)
    if asked.wants_gpus and not cpus_per_gpu and not asked.cpus_per_task:
        cpus_per_gpu = partition.default_cpus_per_gpu or config.default_cpus_per_gpu
    return Sizing(
        memory=memory,
        cpus_per_task=asked.cpus_per_task or 1,
        cpus_per_gpu=min(cpus_per_gpu, MAX_COUNT),
        min_cpus_per_node=asked.min_cpus_per_node,
    )


def _within_cap(rates: Sizing, asked: Resources, partition: Partition, config: Config) -> Sizing:
    """Over MaxMemPerCPU, a job is given more CPUs, as in Slurm."""
    cap, memory = partition.max_memory or config.max_memory, rates.memory
    if not cap or not memory or memory.mb <= cap.mb:
        return rates
    if cap.per is Per.NODE:
        if not asked.memory:
            return replace(rates, memory=cap)
        raise _over_cap(memory.mb, cap, partition)
    factor = min(-(-memory.mb // cap.mb), MAX_COUNT // rates.cpus_per_task)
    if memory.per is Per.NODE:
        return replace(rates, min_cpus_per_node=max(rates.min_cpus_per_node, factor))
    if memory.per is Per.GPU:
        return replace(rates, cpus_per_gpu=max(rates.cpus_per_gpu, factor))
    memory = Memory(-(-memory.mb // factor), Per.CPU)
    return replace(rates, memory=memory, cpus_per_task=rates.cpus_per_task * factor)


def _check_node_cap(
    trial: list[Slice], asked: Resources, partition: Partition, config: Config
) -> None:
    cap = partition.max_memory or config.max_memory
    if cap and cap.per is Per.NODE and not asked.exclusive:
        evenly_spread = sum(part.memory_mb for part in trial) // len(trial)
        if evenly_spread > cap.mb:
            raise _over_cap(evenly_spread, cap, partition)


def _over_cap(megabytes: int, cap: Memory, partition: Partition) -> Refused:
    asked, limit = format_size(megabytes), format_size(cap.mb)
    return Refused(Error.MEMORY, f"asked for {asked} on a node; {partition.name} allows {limit}")


def _totals(rates: Sizing, asked: Resources, nodes: int, sample: Slice) -> Sizing:
    """What the job asks for in all. It may get more: whole cores, or whole nodes."""
    tasks = asked.tasks or nodes * (asked.tasks_per_node or 1)
    gpus = count_of(asked.gpus) + tasks * count_of(asked.gpus_per_task)
    gpus += nodes * sum(g.count for g in (*asked.gres, *asked.gpus_per_node) if g.name == GPU)
    gpus += nodes * count_of(asked.gpus_per_socket) * (asked.sockets_per_node or 1)
    tasks = gpus * asked.tasks_per_gpu or tasks
    cpus = max(
        (nodes if asked.overcommit else tasks) * rates.cpus_per_task,
        nodes * rates.min_cpus_per_node,
        gpus * rates.cpus_per_gpu,
    )
    memory_mb = 0
    if memory := rates.memory:
        units = {Per.NODE: nodes, Per.CPU: cpus, Per.GPU: gpus}[memory.per]
        memory_mb = memory.mb * units or sample.memory_mb * nodes
    return replace(rates, nodes=nodes, tasks=tasks, cpus=cpus, memory_mb=memory_mb, gpus=gpus)

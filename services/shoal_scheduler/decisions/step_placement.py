"""Where in its job's allocation a step runs. The core sees the allocation as a small cluster."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from shoal_config.model import Config, NodeGroup, Partition, Per
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import Resources, Share, Sizing
from shoal_messages.steps import StepSpec
from shoal_placement import Load, Slice
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.shapes import Shape, build_requests, place
from shoal_state import Run
from shoal_syntax import hostlist
from shoal_syntax.gres import GPU, Gres
from shoal_syntax.layout import deal_tasks, plane_size

_PARTITION = "job"
# These chose the job's nodes. What a step sees of a node is only so many CPUs.
_ABOUT_HARDWARE = dict.fromkeys(
    (
        "sockets_per_node",
        "cores_per_socket",
        "threads_per_core",
        "tasks_per_socket",
        "tasks_per_core",
        "tmp_disk_mb",
    ),
    0,
)

Groups = Mapping[str, NodeGroup]  # The cluster's, by node.


def place_step(run: Run, spec: StepSpec, groups: Groups) -> tuple[Share, ...] | None:
    """None if other steps are in the way. Raises Refused if it could never fit."""
    if spec.whole_job:
        job = run.spec.resources
        if _fills_with_tasks(job):
            return tuple(_filled(share, job.cpus_per_task, groups) for share in run.shares)
        return run.shares
    spec = _with_gpus_to_count_by(run, spec)
    asked, inventory = _with_defaults(run, spec), _as_cluster(run, spec, groups)
    if _fills_with_tasks(asked):
        asked = replace(asked, tasks=_tasks_to_fill(run, asked, groups))
    size = Sizing(
        memory=asked.memory,
        cpus_per_task=asked.cpus_per_task or 1,
        cpus_per_gpu=asked.cpus_per_gpu or asked.tasks_per_gpu * (asked.cpus_per_task or 1),
    )
    requests = build_requests(inventory, Shape(_PARTITION, asked, size))
    if not place(inventory.idle, requests, inventory.pool.everything):
        raise _why_never(run, asked)
    load, held = Load(inventory.pool), _held_by_steps(run, spec)
    for share in held:
        load.claim(inventory.to_slice(share))
    if not (slices := place(load, requests, inventory.pool.everything)):
        return None
    slices = _dealt(run, Shape(_PARTITION, asked, size), inventory, load, slices) or slices
    shares = inventory.to_shares(slices, lambda _: ())
    if asked.exclusive and asked.all_gres:  # All the nodes' CPUs, but only the GPUs it asked for.
        exact = build_requests(inventory, Shape(_PARTITION, replace(asked, exclusive=False), size))
        slices = place(load, exact, inventory.node_set(share.node for share in shares))
        shares = tuple(
            replace(share, cpus=run.occupied[share.node].cpus)
            for share in inventory.to_shares(slices, lambda _: ())
        )
    return tuple(_within_job(share, run.occupied[share.node], spec, held) for share in shares)


def _with_gpus_to_count_by(run: Run, spec: StepSpec) -> StepSpec:
    """A step that counts per GPU, and names none, means its job's."""
    asked, job = spec.resources, run.spec.resources
    if asked.wants_gpus or not asked.counts_per_gpu:
        return spec
    held = sum(len(share.gpu_indexes) for share in run.shares)
    if not held:
        raise Refused(Error.GRES, "an option counts per GPU, but the job has no GPU")
    if job.gpus_per_task and not asked.tasks_per_gpu:
        return replace(spec, resources=replace(asked, gpus_per_task=job.gpus_per_task))
    usable = sum(len(share.gpu_indexes) for share in run.shares[: asked.max_nodes or None])
    return replace(spec, resources=replace(asked, gpus=Gres(GPU, count=usable)))


def _dealt(
    run: Run, shape: Shape, inventory: Inventory, load: Load, even: list[Slice]
) -> list[Slice] | None:
    """The same nodes, with the tasks that planes or --overcommit give each, if those fit."""
    asked, shares = shape.resources, inventory.to_shares(even, lambda _: ())
    distribution = asked.distribution or run.spec.resources.distribution
    hand = plane_size(distribution) or (asked.overcommit and not distribution.startswith("cyclic"))
    if not hand or asked.tasks_per_node or asked.gpus:
        return None
    room = [run.occupied[share.node].cpus // shape.size.cpus_per_task for share in shares]
    counts, slices = deal_tasks(sum(share.tasks for share in shares), room, hand), []
    for share, tasks in zip(shares, counts, strict=True):
        alone = replace(asked, tasks=tasks, min_nodes=1, max_nodes=1, nodelist="")
        requests = build_requests(inventory, Shape(_PARTITION, alone, shape.size))
        slices += place(load, requests, inventory.node_set([share.node]))
    return slices if len(slices) == len(shares) else None


def _with_defaults(run: Run, spec: StepSpec) -> Resources:
    """What the step leaves unsaid comes from its job."""
    asked, job, total = spec.resources, run.spec.resources, len(run.shares)
    if asked.min_nodes > total:
        detail = f"Only allocated {total} nodes asked for {asked.min_nodes}"
        raise Refused(Error.NODE_COUNT, detail=detail)
    named = hostlist.expand(asked.nodelist)
    if outside := [name for name in named if name not in run.occupied or name in run.given_up]:
        raise Refused(
            Error.NODE_CONFIG, f"{outside[0]} is not one of the job's nodes, {run.nodelist}"
        )
    excluded = set(run.nodes).intersection(hostlist.expand(asked.exclude))
    excluded |= {share.node for share in run.shares[: spec.relative or 0]}
    counted = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu
    inherits_counts = not (counted or spec.external_launcher)
    per_node = job.tasks_per_node if inherits_counts else asked.tasks_per_node
    tasks = asked.tasks
    if inherits_counts and (job.tasks or job.tasks_per_gpu) and not (per_node and asked.min_nodes):
        tasks = sum(share.tasks for share in run.shares)
    counts_gpus = asked.wants_gpus and not asked.cpus_per_task
    cpus_per_gpu = asked.cpus_per_gpu or (job.cpus_per_gpu if counts_gpus else 0)
    inherits_cpus = not (cpus_per_gpu or spec.external_launcher)
    cpus_per_task = asked.cpus_per_task or (job.cpus_per_task if inherits_cpus else 0)
    overcommit = asked.overcommit or job.overcommit or spec.external_launcher
    room = sum(per_node or run.occupied[name].cpus // (cpus_per_task or 1) for name in named)
    enough = len(named) if overcommit or room >= tasks else 0
    most = min(asked.max_nodes or enough or total - len(excluded), total)
    nodes = max(min(most, tasks or most), 1)
    return replace(
        asked,
        min_nodes=min(asked.min_nodes or (1 if tasks else nodes), nodes),
        max_nodes=nodes,
        tasks=tasks,
        tasks_per_node=per_node,
        cpus_per_task=cpus_per_task,
        cpus_per_gpu=cpus_per_gpu,
        gpus_per_task=asked.gpus_per_task or (job.gpus_per_task if _inherits_gpus(spec) else None),
        memory=asked.memory if asked.memory and asked.memory.mb else None,
        exclude=",".join(sorted(excluded)),
        exclusive=not (spec.exact or cpus_per_task or cpus_per_gpu or overcommit),
        overcommit=overcommit,
        spread=True,
        **_ABOUT_HARDWARE,
    )


def _fills_with_tasks(asked: Resources) -> bool:
    """With -c and no count of tasks, there are as many as the CPUs hold."""
    counted = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu or asked.gpus_per_task
    return bool(asked.cpus_per_task) and not (counted or asked.overcommit)


def _filled(share: Share, cpus_per_task: int, groups: Groups) -> Share:
    """The threads that only round one task up to a whole core earn no second task."""
    core = groups[share.node].cpus_per_core if share.node in groups else 1
    is_rounding = share.cpus - cpus_per_task < core
    return replace(share, tasks=1 if is_rounding else share.cpus // cpus_per_task)


def _tasks_to_fill(run: Run, asked: Resources, groups: Groups) -> int:
    named, excluded = set(hostlist.expand(asked.nodelist)), set(hostlist.expand(asked.exclude))
    usable = [share for share in run.shares if share.node not in excluded]
    usable.sort(key=lambda share: share.node not in named)
    chosen = usable[: asked.max_nodes]
    return sum(_filled(share, asked.cpus_per_task, groups).tasks for share in chosen)


def _inherits_gpus(spec: StepSpec) -> bool:
    return not (spec.resources.all_gres or spec.resources.no_gres or spec.external_launcher)


def _as_cluster(run: Run, spec: StepSpec, groups: Groups) -> Inventory:
    """The busier a node is the more it weighs, so that steps that run together spread out."""
    busy: Counter[str] = Counter()
    if spec.relative is None:  # With it, the step has said where to start.
        for step in run.steps.values():
            busy.update({share.node: share.cpus for share in step.running.values()})
    nodes = tuple(
        NodeGroup(
            share.node,
            share.cpus,
            memory_mb=share.memory_mb or 2**40,
            weight=1 + busy[share.node],
            gres=share.gres,
            features=groups[share.node].features if share.node in groups else (),
        )
        for share in run.shares
    )
    return Inventory(Config(nodes, (Partition(_PARTITION, run.nodelist),)))


def _held_by_steps(run: Run, spec: StepSpec) -> list[Share]:
    """What other steps keep from this one: memory and GPUs count only if they were asked for."""
    if spec.overlap or spec.external_launcher:
        return []
    held = []
    for step in run.steps.values():
        if step.spec.overlap or step.spec.external_launcher:
            continue
        asked = step.spec.resources
        keeps_gpus = bool(asked.all_gres or run.spec.resources.gpus_per_task)
        for share in (each for each in step.running.values() if each.node not in run.given_up):
            own = replace(share, shared=False, memory_mb=share.memory_mb if asked.memory else 0)
            held.append(own if keeps_gpus else replace(own, gres=(), gpu_indexes=()))
    return held


def _within_job(share: Share, whole: Share, spec: StepSpec, held: list[Share]) -> Share:
    """Turns counts of GPUs into some of the job's, and fills in what was not asked for."""
    asked = spec.resources
    if spec.external_launcher:
        return replace(whole, tasks=share.tasks)
    if not (asked.memory and asked.memory.mb):
        share = replace(share, memory_mb=whole.memory_mb)
    elif asked.memory.per is Per.NODE:
        share = replace(share, memory_mb=asked.memory.mb)
    if asked.no_gres:
        return replace(share, gres=(), gpu_indexes=())
    if not share.gres:
        return replace(share, gres=whole.gres, gpu_indexes=whole.gpu_indexes)
    taken = {index for other in held if other.node == share.node for index in other.gpu_indexes}
    models = (gres.model for gres in whole.gres if gres.name == GPU for _ in range(gres.count))
    free = [
        (index, model)
        for index, model in zip(whole.gpu_indexes, models, strict=False)
        if index not in taken
    ]
    indexes = [
        index
        for gres in share.gres
        if gres.name == GPU
        for index in [index for index, model in free if model == gres.model][: gres.count]
    ]
    tasks = asked.tasks_per_gpu * len(indexes) or share.tasks
    return replace(share, tasks=tasks, gpu_indexes=tuple(sorted(indexes)))


def _why_never(run: Run, asked: Resources) -> Refused:
    cpus = sum(share.cpus for share in run.shares)
    has = f"the job has {cpus} CPUs on {run.nodelist}"
    if asked.all_gres:
        gres = ", ".join(sorted({str(gres) for share in run.shares for gres in share.gres}))
        return Refused(Error.GRES, f"{has}, and on each node {gres or 'no GPUs'}")
    if asked.memory and max(asked.tasks, 1) * (asked.cpus_per_task or 1) <= cpus:
        return Refused(Error.MEMORY, f"the job has {run.shares[0].memory_mb} MB on a node")
    return Refused(Error.CPU_COUNT, f"{has}; --overcommit puts several tasks on one")

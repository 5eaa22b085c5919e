"""Slurm's variables, as jobs, steps and the site's hooks see them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from shoal_config.model import Per
from shoal_messages.jobs import DEFAULT_QOS, Resources, Sizing, User
from shoal_messages.orders import Assignment, StepAssignment
from shoal_syntax.gres import Gres
from shoal_syntax.text import from_bytes, to_bytes

Variables = dict[bytes, bytes]

_MEMORY_VARIABLES = {Per.NODE: "MEM_PER_NODE", Per.CPU: "MEM_PER_CPU", Per.GPU: "MEM_PER_GPU"}
_ABOUT_A_NODE = re.compile("^SLURMD|_ON_NODE|TOPOLOGY|PRIO_|JOB_GPUS|GTIDS|(LOCAL|NODE|PROC)ID")
_A_YEAR_S = 365 * 86400
_DESCRIBE_THE_SHAPE = ("NNODES", "NPROCS", "NTASKS", "TASKS_PER_NODE")


def _prefixed(values: Mapping[str, object]) -> Variables:
    """A value of None or "" leaves the variable unset."""
    return dict(filter(None, map(_entry, values, values.values())))


@lru_cache(maxsize=4096, typed=True)
def _entry(name: str, value: object) -> tuple[bytes, bytes] | None:
    return None if value in (None, "") else (b"SLURM_" + name.encode(), to_bytes(str(value)))


def of_job(job: Assignment) -> Variables:
    """Every launch needs these, so what jobs have in common is worked out once."""
    spec, share, started_at = job.spec, job.share, int(job.started_at)
    job_id, node, nodelist = b"%d" % job.job, share.node.encode(), job.nodelist.encode()
    slurm = {
        **_of_request(spec.resources, job.size, job.tasks, share.memory_mb, share.gpu_indexes),
        **_of_owner(spec.user, spec.account, spec.qos, spec.submit_dir, spec.submit_host),
        **_prefixed(
            {
                "CLUSTER_NAME": job.rules.cluster,
                "JOB_DEPENDENCY": str(spec.dependency) if spec.dependency.conditions else None,
                "JOB_NAME": spec.name,
                "JOB_PARTITION": job.partition,
                "RESTART_COUNT": job.attempt or None,
            }
        ),
        b"SLURMD_NODENAME": node,
        b"SLURM_CPUS_ON_NODE": b"%d" % share.cpus,
        b"SLURM_JOBID": job_id,
        b"SLURM_JOB_CPUS_PER_NODE": job.cpus_per_node.encode(),
        b"SLURM_JOB_END_TIME": b"%d" % (started_at + (job.control.limit_s or _A_YEAR_S)),
        b"SLURM_JOB_ID": job_id,
        b"SLURM_JOB_NODELIST": nodelist,
        b"SLURM_JOB_NUM_NODES": b"%d" % job.node_count,
        b"SLURM_JOB_START_TIME": b"%d" % started_at,
        b"SLURM_NNODES": b"%d" % job.node_count,
        b"SLURM_NODELIST": nodelist,
        b"SLURM_TASKS_PER_NODE": job.tasks_per_node.encode(),
        b"SLURM_TOPOLOGY_ADDR": node,
    }
    if task := job.task:
        slurm |= {
            b"SLURM_ARRAY_JOB_ID": b"%d" % task.array,
            b"SLURM_ARRAY_TASK_COUNT": b"%d" % task.count,
            b"SLURM_ARRAY_TASK_ID": b"%d" % task.index,
            b"SLURM_ARRAY_TASK_MAX": b"%d" % task.last,
            b"SLURM_ARRAY_TASK_MIN": b"%d" % task.first,
            b"SLURM_ARRAY_TASK_STEP": b"%d" % task.step,
        }
    return slurm


@lru_cache(maxsize=256)
def _of_request(
    asked: Resources, size: Sizing, tasks: int, memory_mb: int, gpus: tuple[int, ...]
) -> Variables:
    counted_tasks = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu
    slurm: dict[str, object] = {
        "CPUS_PER_GPU": asked.cpus_per_gpu or None,
        "CPUS_PER_TASK": size.cpus_per_task
        if asked.cpus_per_task or size.cpus_per_task > 1
        else None,
        "DISTRIBUTION": asked.distribution,
        "GPUS": _gpus(asked.gpus),
        "GPUS_ON_NODE": len(gpus) or None,
        "GPUS_PER_NODE": ",".join(map(_gpus, asked.gpus_per_node)),
        "GPUS_PER_SOCKET": _gpus(asked.gpus_per_socket),
        "GPUS_PER_TASK": _gpus(asked.gpus_per_task),
        "GTIDS": 0,
        "JOB_GPUS": _listed(gpus),
        "JOB_LICENSES": ",".join(map(str, asked.licenses)),
        "LOCALID": 0,
        "NODEID": 0,
        "NPROCS": tasks if counted_tasks else None,
        "NTASKS": tasks if counted_tasks else None,
        "NTASKS_PER_CORE": asked.tasks_per_core or None,
        "NTASKS_PER_GPU": asked.tasks_per_gpu or None,
        "NTASKS_PER_NODE": asked.tasks_per_node or None,
        "NTASKS_PER_SOCKET": asked.tasks_per_socket or None,
        "OVERCOMMIT": 1 if asked.overcommit else None,
        "PRIO_PROCESS": 0,
        "PROCID": 0,
        "THREADS_PER_CORE": asked.threads_per_core or None,
        "TOPOLOGY_ADDR_PATTERN": "node",
        "TRES_PER_TASK": asked.tres_per_task,
    }
    if size.memory:
        slurm[_MEMORY_VARIABLES[size.memory.per]] = size.memory.mb or memory_mb
    return _prefixed(slurm)


@lru_cache(maxsize=256)
def _of_owner(user: User, account: str, qos: str, folder: str, host: str) -> Variables:
    return _prefixed(
        {
            "JOB_ACCOUNT": account,
            "JOB_GID": user.gid,
            "JOB_QOS": qos or DEFAULT_QOS,
            "JOB_UID": user.uid,
            "JOB_USER": user.name,
            "SUBMIT_DIR": folder,
            "SUBMIT_HOST": host,
        }
    )


def of_script(job: Assignment) -> Variables:
    return of_job(job) | {b"ENVIRONMENT": b"BATCH", b"HOSTNAME": job.share.node.encode()}


def of_allocation(job: Assignment) -> dict[str, str]:
    """For salloc's command, which runs on none of the job's nodes."""
    variables = {name.decode(): from_bytes(value) for name, value in of_job(job).items()}
    return {name: value for name, value in variables.items() if not _ABOUT_A_NODE.search(name)}


def of_hooks(job: Assignment) -> Variables:
    if not (job.rules.prolog or job.rules.epilog):
        return {}
    return of_job(job) | _prefixed(
        {"JOB_WORK_DIR": job.spec.workdir, "JOB_COMMENT": job.spec.comment}
    )


def of_step(job: Assignment, step: StepAssignment, ranks: list[list[int]], umask: int) -> Variables:
    asked, share, tasks = step.spec.resources, step.share, sum(map(len, ranks))
    slurm: dict[str, object] = {
        "CPUS_ON_NODE": share.cpus,
        "CPUS_PER_TASK": asked.cpus_per_task or None,
        "DISTRIBUTION": asked.distribution,
        "GPUS_ON_NODE": len(share.gpu_indexes) if job.share.gpu_indexes else None,
        "GTIDS": _listed(ranks[step.node_index]),
        "JOB_GROUP": job.spec.user.group,
        "NNODES": len(ranks),
        "NODEID": step.node_index,
        "NPROCS": tasks,
        "NTASKS": tasks,
        "NTASKS_PER_NODE": asked.tasks_per_node or None,
        "STEPID": step.step,
        "STEP_ID": step.step,
        "STEP_NODELIST": step.nodelist,
        "STEP_NUM_NODES": len(ranks),
        "STEP_NUM_TASKS": tasks,
        "STEP_TASKS_PER_NODE": step.tasks_per_node,
        "TASKS_PER_NODE": step.tasks_per_node,
        "UMASK": f"{umask:04o}",
    }
    if step.spec.preserve_env:
        slurm |= dict.fromkeys(_DESCRIBE_THE_SHAPE)
    return of_job(job) | _prefixed(slurm)


def of_task(rank: int, local: int, gpus: Sequence[int]) -> Variables:
    return _prefixed({"PROCID": rank, "LOCALID": local, "STEP_GPUS": _listed(gpus)})


def of_gpus(names: Sequence[str]) -> Variables:
    """Empty values hide every GPU."""
    visible = _listed(names).encode()
    return {b"CUDA_VISIBLE_DEVICES": visible, b"ROCR_VISIBLE_DEVICES": visible}


def _listed(values: Sequence[object]) -> str:
    return ",".join(map(str, values))


def _gpus(gres: Gres | None) -> str:
    return str(gres).removeprefix("gpu:") if gres else ""

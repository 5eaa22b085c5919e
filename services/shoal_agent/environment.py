"""What a job's script and the site's hooks are given: Slurm's variables, files and limits."""

from shoal_agent.wire import Account, Script
from shoal_config.model import Per
from shoal_messages.jobs import DEFAULT_QOS, Payload
from shoal_messages.orders import Assignment
from shoal_syntax.gres import Gres
from shoal_syntax.text import to_bytes

_MEMORY_VARIABLES = {Per.NODE: "MEM_PER_NODE", Per.CPU: "MEM_PER_CPU", Per.GPU: "MEM_PER_GPU"}
_A_YEAR_S = 365 * 86400


def variables(job: Assignment) -> dict[bytes, bytes]:
    """A value of None or "" leaves the variable unset."""
    spec, asked, share, size = job.spec, job.spec.resources, job.share, job.size
    counted_tasks = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu
    gpus = ",".join(map(str, share.gpu_indexes))
    slurm: dict[str, object] = {
        "CLUSTER_NAME": job.rules.cluster,
        "CPUS_ON_NODE": share.cpus,
        "CPUS_PER_GPU": asked.cpus_per_gpu or None,
        "CPUS_PER_TASK": size.cpus_per_task
        if asked.cpus_per_task or size.cpus_per_task > 1
        else None,
        "DISTRIBUTION": asked.distribution,
        "GPUS": _gpus(asked.gpus),
        "GPUS_ON_NODE": len(share.gpu_indexes) or None,
        "GPUS_PER_NODE": ",".join(map(_gpus, asked.gpus_per_node)),
        "GPUS_PER_SOCKET": _gpus(asked.gpus_per_socket),
        "GPUS_PER_TASK": _gpus(asked.gpus_per_task),
        "GTIDS": 0,
        "JOBID": job.job,
        "JOB_ACCOUNT": spec.account,
        "JOB_CPUS_PER_NODE": job.cpus_per_node,
        "JOB_DEPENDENCY": str(spec.dependency),
        "JOB_END_TIME": int(job.started_at) + (job.control.limit_s or _A_YEAR_S),
        "JOB_GID": spec.user.gid,
        "JOB_GPUS": gpus,
        "JOB_ID": job.job,
        "JOB_LICENSES": ",".join(map(str, asked.licenses)),
        "JOB_NAME": spec.name,
        "JOB_NODELIST": job.nodelist,
        "JOB_NUM_NODES": job.node_count,
        "JOB_PARTITION": job.partition,
        "JOB_QOS": spec.qos or DEFAULT_QOS,
        "JOB_START_TIME": int(job.started_at),
        "JOB_UID": spec.user.uid,
        "JOB_USER": spec.user.name,
        "LOCALID": 0,
        "NNODES": job.node_count,
        "NODEID": 0,
        "NODELIST": job.nodelist,
        "NPROCS": job.tasks if counted_tasks else None,
        "NTASKS": job.tasks if counted_tasks else None,
        "NTASKS_PER_CORE": asked.tasks_per_core or None,
        "NTASKS_PER_GPU": asked.tasks_per_gpu or None,
        "NTASKS_PER_NODE": asked.tasks_per_node or None,
        "NTASKS_PER_SOCKET": asked.tasks_per_socket or None,
        "OVERCOMMIT": 1 if asked.overcommit else None,
        "PRIO_PROCESS": 0,
        "PROCID": 0,
        "RESTART_COUNT": job.attempt or None,
        "SUBMIT_DIR": spec.submit_dir,
        "SUBMIT_HOST": spec.submit_host,
        "TASKS_PER_NODE": job.tasks_per_node,
        "THREADS_PER_CORE": asked.threads_per_core or None,
        "TOPOLOGY_ADDR": share.node,
        "TOPOLOGY_ADDR_PATTERN": "node",
        "TRES_PER_TASK": (asked.cpus_per_task and f"cpu={asked.cpus_per_task}") or None,
    }
    if size.memory:
        slurm[_MEMORY_VARIABLES[size.memory.per]] = size.memory.mb or share.memory_mb
    if task := job.task:
        slurm |= {
            "ARRAY_JOB_ID": task.array,
            "ARRAY_TASK_COUNT": task.count,
            "ARRAY_TASK_ID": task.index,
            "ARRAY_TASK_MAX": task.last,
            "ARRAY_TASK_MIN": task.first,
            "ARRAY_TASK_STEP": task.step,
        }
    named = {f"SLURM_{name}": value for name, value in slurm.items()} | {
        "CUDA_VISIBLE_DEVICES": gpus,
        "ENVIRONMENT": "BATCH",
        "GPU_DEVICE_ORDINAL": gpus,
        "HOSTNAME": share.node,
        "SLURMD_NODENAME": share.node,
    }
    return {
        name.encode(): to_bytes(str(value))
        for name, value in named.items()
        if value is not None and value != ""
    }


def hook_variables(job: Assignment) -> dict[bytes, bytes]:
    if not (job.rules.prolog or job.rules.epilog):
        return {}
    extra = {b"SLURM_JOB_WORK_DIR": job.spec.workdir, b"SLURM_JOB_COMMENT": job.spec.comment}
    return variables(job) | {name: to_bytes(value) for name, value in extra.items()}


def script(
    job: Assignment, payload: Payload, account: Account, socket: str, commands_folder: str
) -> Script:
    spec, rules = job.spec, job.rules
    array, index = (job.task.array, job.task.index) if job.task else (0, None)
    stdin, stdout, stderr = map(to_bytes, spec.files(job.job, array, index, job.share.node))
    wanted = payload.propagate or rules.propagated_limits
    unwanted = () if payload.propagate else rules.unpropagated_limits
    return Script(
        account=account,
        content=payload.script,
        arguments=payload.arguments,
        environment={b"TMPDIR": b"/tmp"} | payload.environment,
        variables=variables(job) | ({b"SHOAL_SOCKET": socket.encode()} if socket else {}),
        login_environment=payload.login_environment,
        commands_folder=commands_folder,
        workdir=to_bytes(spec.workdir),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        append=rules.append_to_files if spec.append is None else spec.append,
        umask=payload.umask,
        limits={
            name: limit
            for name, limit in payload.limits.items()
            if ("ALL" in wanted or name in wanted)
            and name not in unwanted
            and "ALL" not in unwanted
        },
        warning=spec.warning,
    )


def _gpus(gres: Gres | None) -> str:
    return str(gres).removeprefix("gpu:") if gres else ""

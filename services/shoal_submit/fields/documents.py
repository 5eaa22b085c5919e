"""Jobs as `--json` shows them: those of Slurm's keys for which Shoal has a value."""

from functools import lru_cache
from math import ceil
from signal import Signals

import msgspec

from shoal_config.model import Config, NodeGroup, Per
from shoal_messages.jobs import DEFAULT_QOS, JobSpec
from shoal_messages.queries import JobRow, RunFacts
from shoal_submit import stints
from shoal_submit.fields import texts
from shoal_submit.fields.model import Style, decode_facts, decode_spec
from shoal_submit.options import DATA_PARSER, SLURM_VERSION
from shoal_syntax.durations import UNLIMITED

Document = dict[str, object]

OPENING = b'{"jobs": [\n'

_STYLE = Style(now=0, listed_spans=None)
_SIGNAL_NAMES = {signal.value: signal.name.removeprefix("SIG") for signal in Signals}


def closing(cluster: str) -> bytes:
    version = dict(zip(("major", "minor", "micro"), SLURM_VERSION.split("."), strict=True))
    meta = {
        "plugin": {"data_parser": f"data_parser/{DATA_PARSER}"},
        "slurm": {"version": version, "release": SLURM_VERSION, "cluster": cluster},
    }
    return b'\n], "meta": %s, "errors": [], "warnings": []}\n' % msgspec.json.encode(meta)


def of_job(job: JobRow, config: Config) -> bytes:
    spec, facts = decode_spec(job.spec), decode_facts(job.facts)
    document: Document = {}
    for part in (_identity, _progress, _resources):
        document |= part(job, spec, facts)
    document["job_resources"] = _allocation(job, facts, config) if job.started_at else None
    document["cluster"] = config.rules.cluster
    return msgspec.json.format(msgspec.json.encode(document))


def _number(value: int | None, *, infinite: bool = False) -> Document:
    is_set = value is not None and not infinite
    return {"set": is_set, "infinite": infinite, "number": value if is_set else 0}


def _exit(code: int, signal: int) -> Document:
    return {
        "status": ["SIGNALED" if signal else "ERROR" if code else "SUCCESS"],
        "return_code": _number(None if signal else code),
        "signal": {"id": _number(signal or None), "name": _SIGNAL_NAMES.get(signal, "")},
    }


def _identity(job: JobRow, spec: JobSpec, facts: RunFacts) -> Document:
    in_array = job.task is not None or bool(job.tasks)
    files = texts.job_files(job.id, job.array_id, job.task, job.tasks, spec, facts)
    return {
        "job_id": job.id,
        "name": job.name,
        "array_job_id": _number(job.array_id if in_array else 0),
        "array_task_id": _number(job.task),
        "array_task_string": job.tasks and texts.task_list(job.tasks, job.throttle, _STYLE),
        "array_max_tasks": _number(job.throttle),
        "user_id": job.uid,
        "user_name": job.username,
        "group_id": job.gid,
        "group_name": spec.user.group,
        "account": job.account,
        "partition": job.partition,
        "qos": spec.qos or DEFAULT_QOS,
        "resv_name": spec.reservation,
        "wckey": spec.wckey,
        "comment": spec.comment,
        "admin_comment": spec.admin_comment,
        "system_comment": facts.detail,
        "batch_flag": bool(spec.payload),
        "command": spec.command,
        "current_working_directory": spec.workdir,
        "standard_input": spec.stdin or files.stdin,
        "standard_output": spec.stdout or files.stdout,
        "standard_error": spec.stderr,
        "stdin_expanded": files.stdin,
        "stdout_expanded": files.stdout,
        "stderr_expanded": spec.stderr and files.stderr,
    }


def _progress(job: JobRow, spec: JobSpec, facts: RunFacts) -> Document:
    start = texts.expected_start(
        job.started_at, job.ended_at, job.eligible_at, job.reason, job.planned_at
    )
    end = texts.expected_end(job.started_at, job.ended_at, job.paused_s, job.minutes)
    return {
        "job_state": [
            texts.STATE_NAMES[state] for state in dict.fromkeys((job.outcome, job.state))
        ],
        "state_reason": job.reason.partition(",")[0],
        "dependency": job.dependency,
        "priority": _number(job.priority),
        "nice": spec.nice,
        "requeue": bool(spec.requeue),
        "restart_cnt": job.attempt,
        "time_limit": _number(job.minutes, infinite=job.minutes == UNLIMITED),
        "submit_time": _number(job.submitted_at),
        "eligible_time": _number(job.eligible_at),
        "start_time": _number(start),
        "resize_time": _number(stints.resized_at(job.stints)),
        "end_time": _number(end),
        "deadline": _number(spec.deadline),
        "exit_code": _exit(job.exit_code, job.exit_signal),
    }


def _resources(job: JobRow, spec: JobSpec, facts: RunFacts) -> Document:
    asked, memory = spec.resources, facts.size.memory
    given = texts.tres(job.cpus, job.memory_mb, job.nodes, job.gpus, _STYLE)

    def memory_per(per: Per) -> Document:
        return _number(memory.mb if memory and memory.per is per else None)

    return {
        "nodes": job.nodelist,
        "batch_host": texts.batch_host(facts),
        "scheduled_nodes": job.planned_nodes,
        "required_nodes": asked.nodelist,
        "excluded_nodes": asked.exclude,
        "features": asked.constraint,
        "licenses": texts.licenses(spec),
        "node_count": _number(job.nodes),
        "cpus": _number(job.cpus),
        "tasks": _number(facts.tasks),
        "cpus_per_task": _number(facts.size.cpus_per_task),
        "tasks_per_node": _number(asked.tasks_per_node),
        "threads_per_core": _number(asked.threads_per_core or None),
        "memory_per_cpu": memory_per(Per.CPU),
        "memory_per_node": memory_per(Per.NODE),
        "tres_per_job": texts.gres_list([asked.gpus]),
        "tres_per_node": texts.per_node(spec),
        "tres_per_task": asked.tres_per_task,
        "tres_req_str": ",".join(texts.requested_tres(facts, _STYLE)),
        "tres_alloc_str": ",".join(given) if job.started_at else "",
    }


def _allocation(job: JobRow, facts: RunFacts, config: Config) -> Document:
    shares = zip(job.hosts, facts.by_node, strict=True)
    allocation = [
        {
            "index": index,
            "name": name,
            "cpus": {"count": cpus},
            "memory": {"allocated": memory_mb},
            "sockets": _sockets(group, cpus) if (group := config.groups_by_node.get(name)) else [],
        }
        for index, (name, (cpus, memory_mb)) in enumerate(shares)
    ]
    nodes = {"count": job.nodes, "list": job.nodelist, "allocation": allocation}
    return {"nodes": nodes, "cpus": job.cpus}


@lru_cache(maxsize=256)
def _sockets(group: NodeGroup, cpus: int) -> list[Document]:
    """The scheduler counts a job's cores and does not choose them, so the first are marked."""
    held, width = ceil(cpus / group.cpus_per_core), group.cores_per_socket

    def core(socket: int, index: int) -> Document:
        is_held = socket * width + index < held
        return {"index": index, "status": ["ALLOCATED" if is_held else "UNALLOCATED"]}

    return [
        {"index": socket, "cores": [core(socket, index) for index in range(width)]}
        for socket in range(group.sockets)
    ]

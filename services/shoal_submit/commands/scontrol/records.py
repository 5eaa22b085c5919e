"""What `scontrol show` prints: a record is a list of lines of Key=Value."""

from shoal_config.keys import CLUSTER_KEYS
from shoal_config.model import Config, Memory, Partition, Per, Sharing
from shoal_messages.jobs import DEFAULT_QOS, JobSpec
from shoal_messages.queries import JobRow, RunFacts
from shoal_submit import stints
from shoal_submit.fields import texts
from shoal_submit.fields.model import Style, decode_facts, decode_spec
from shoal_submit.fields.nodes import Node
from shoal_submit.fields.texts import NULL, STATE_NAMES
from shoal_submit.options import SLURM_VERSION
from shoal_syntax import hostlist
from shoal_syntax.durations import padded, padded_limit


def _yes_no(flag: bool) -> str:
    return "YES" if flag else "NO"


def _optional(**pairs: object) -> list[str]:
    return [f"{key}={value}" for key, value in pairs.items() if value]


def job_record(job: JobRow, submit_line: str, style: Style) -> list[str]:
    spec, facts = decode_spec(job.spec), decode_facts(job.facts)
    asked, user = spec.resources, spec.user
    files = texts.job_files(job.id, job.array_id, job.task, job.tasks, spec, facts)
    return [
        f"JobId={job.id}{_array_part(job, style)} JobName={job.name}",
        f"UserId={user.name}({user.uid}) GroupId={user.group}({user.gid}) MCS_label=N/A",
        f"Priority={job.priority} Nice={spec.nice} Account={job.account or NULL} "
        + " ".join([f"QOS={spec.qos or DEFAULT_QOS}", *_optional(WCKey=spec.wckey)]),
        f"JobState={STATE_NAMES[job.state]} Reason={job.reason.replace(' ', '_')} "
        f"Dependency={job.dependency or NULL}",
        f"Requeue={int(bool(spec.requeue))} Restarts={job.attempt} "
        f"BatchFlag={int(bool(spec.payload))} Reboot=0 "
        f"ExitCode={job.exit_code}:{job.exit_signal}",
        *_times(job, spec, style),
        f"Partition={job.partition} AllocNode:Sid={spec.submit_host}:{spec.submit_session}",
        f"ReqNodeList={asked.nodelist or NULL} ExcNodeList={asked.exclude or NULL}",
        " ".join([f"NodeList={job.nodelist}", *_optional(SchedNodeList=job.planned_nodes)]),
        *_optional(Reservation=spec.reservation),
        *_optional(BatchHost=texts.batch_host(facts)),
        *_resources(job, spec, facts, style),
        f"Command={spec.command or NULL}",
        *_optional(SubmitLine=submit_line),
        f"WorkDir={spec.workdir}",
        *_optional(AdminComment=spec.admin_comment, SystemComment=facts.detail),
        *_optional(Comment=spec.comment, Extra=spec.extra),
        f"StdErr={files.stderr}",
        f"StdIn={files.stdin}",
        f"StdOut={files.stdout}",
        *_optional(
            CpusPerTres=texts.cpus_per_gpu(facts),
            MemPerTres=texts.memory_per_gpu(facts),
            TresPerJob=texts.gres_list([asked.gpus]),
            TresPerNode=texts.per_node(spec),
            TresPerSocket=texts.gres_list([asked.gpus_per_socket]),
            TresPerTask=asked.tres_per_task,
        ),
        *[f"MailUser={spec.mail_user or user.name} MailType={','.join(spec.mail_types)}"]
        * bool(spec.mail_types),
    ]


def _array_part(job: JobRow, style: Style) -> str:
    if job.task is None and not job.tasks:
        return ""
    tasks = texts.task_list(job.tasks, job.throttle, style) if job.tasks else job.task
    throttle = f" ArrayTaskThrottle={job.throttle}" if job.throttle else ""
    return f" ArrayJobId={job.array_id} ArrayTaskId={tasks}{throttle}"


def _times(job: JobRow, spec: JobSpec, style: Style) -> list[str]:
    def moment(at: int) -> str:
        return style.moment(at, "Unknown")

    ran_s = style.elapsed(job.started_at, job.stopped_at, job.paused_s)
    start = texts.expected_start(
        job.started_at, job.ended_at, job.eligible_at, job.reason, job.planned_at
    )
    end = texts.expected_end(job.started_at, job.ended_at, job.paused_s, job.minutes)
    suspended_at = job.stopped_at if job.state == "S" else 0
    return [
        f"RunTime={padded(ran_s)} TimeLimit={padded_limit(job.minutes)} "
        f"TimeMin={padded_limit(spec.min_minutes) if spec.min_minutes else 'N/A'}",
        f"SubmitTime={moment(job.submitted_at)} EligibleTime={moment(job.eligible_at)}",
        f"AccrueTime={moment(job.eligible_at)}",
        *_optional(ResizeTime=style.moment(stints.resized_at(job.stints), "")),
        f"StartTime={moment(start)} EndTime={moment(end)} Deadline={style.moment(spec.deadline)}",
        f"SuspendTime={style.moment(suspended_at, 'None')} SecsPreSuspend={suspended_at and ran_s} "
        f"LastSchedEval={moment(job.started_at or job.ended_at or style.now)} Scheduler=Main",
    ]


def _resources(job: JobRow, spec: JobSpec, facts: RunFacts, style: Style) -> list[str]:
    asked, size, started = spec.resources, facts.size, bool(job.started_at)
    nodes = job.nodes if started else f"{job.nodes}-{asked.max_nodes or job.nodes}"
    allocated = texts.tres(job.cpus, job.memory_mb, job.nodes, job.gpus, style) if started else []
    per_cpu = size.memory and size.memory.per is Per.CPU
    sockets, cores, threads = texts.layout(spec).split(":")
    licenses = texts.licenses(spec) or NULL
    return [
        f"NumNodes={nodes} NumCPUs={job.cpus} NumTasks={facts.tasks} "
        f"CPUs/Task={size.cpus_per_task} ReqB:S:C:T=0:0:{cores}:{threads}",
        f"ReqTRES={','.join(texts.requested_tres(facts, style))}",
        f"AllocTRES={','.join(allocated) or NULL}",
        f"Socks/Node={sockets} NtasksPerN:B:S:C={asked.tasks_per_node}:0:"
        f"{asked.tasks_per_socket or '*'}:{asked.tasks_per_core or '*'} CoreSpec=*",
        f"MinCPUsNode={texts.least_cpus(spec, facts)} "
        f"MinMemory{'CPU' if per_cpu else 'Node'}={texts.least_memory(facts, style)} "
        f"MinTmpDiskNode={style.size(asked.tmp_disk_mb)}",
        f"Features={asked.constraint or NULL} DelayBoot=00:00:00",
        *_optional(Prefer=asked.prefer),
        f"OverSubscribe={texts.oversubscribe(spec)} Exclusive={texts.exclusive(spec)} "
        f"Contiguous={int(asked.contiguous)} Licenses={licenses} "
        f"LicensesAlloc={licenses if started else NULL} Network={NULL}",
    ]


def step_record(step: JobRow, style: Style) -> list[str]:
    facts = decode_facts(step.facts)
    return [
        f"StepId={texts.step_label(step.array_id, step.task, step.step)} UserId={step.uid} "
        f"StartTime={style.moment(step.started_at)} TimeLimit={padded_limit(step.minutes)}",
        f"State={STATE_NAMES[step.state]} Partition={step.partition} NodeList={step.nodelist}",
        f"Nodes={step.nodes} CPUs={step.cpus} Tasks={texts.step_tasks(step.step, facts)} "
        f"Name={step.name} Network={NULL}",
        f"TRES={texts.step_tres(facts, step.cpus, step.memory_mb, step.nodes, step.gpus, style)}",
        f"ResvPorts={NULL}",
        "CPUFreqReq=Default",
    ]


def node_record(node: Node, partitions: list[str], style: Style) -> list[str]:
    now, built, host = node.now, node.built, node.now.host
    features = ",".join(built.features) or NULL

    def tres(cpus: int, memory_mb: int, gpus: int, without: tuple[str, ...]) -> str:
        parts = texts.tres(cpus, memory_mb, 1, gpus, style) if cpus else []
        return ",".join(part for part in parts if not part.startswith(without))

    allocated = tres(now.cpus, now.memory_mb, len(now.gpu_indexes), without=("node", "billing"))
    reason = f"{now.reason} [{now.reason_by}@{style.moment(now.reason_at)}]" if now.reason else ""
    return [
        " ".join(
            [
                f"NodeName={now.name}",
                *_optional(Arch=host and host.arch),
                f"CoresPerSocket={built.cores_per_socket}",
            ]
        ),
        f"CPUAlloc={built.cpus - node.free_cpus} CPUEfctv={built.cpus} CPUTot={built.cpus} "
        "CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={','.join(map(str, built.gres)) or NULL}",
        f"NodeAddr={host.name if host else now.name} NodeHostName={now.name} Port=0 "
        f"Version={host.version if host else NULL}",
        *_optional(OS=host and host.system),
        f"RealMemory={built.memory_mb} AllocMem={now.memory_mb} FreeMem=N/A "
        f"Sockets={built.sockets} Boards=1",
        f"State={node.complete_state.upper()} ThreadsPerCore={built.threads_per_core} "
        f"TmpDisk={built.tmp_disk_mb} Weight={built.weight} Owner=N/A MCS_label=N/A",
        *_optional(Partitions=",".join(partitions)),
        f"BootTime={style.moment(host.booted_at if host else 0, 'None')} "
        f"SlurmdStartTime={style.moment(host.agent_started_at if host else 0, 'None')}",
        f"LastBusyTime={style.moment(now.busy_at, 'Unknown')} "
        "ResumeAfterTime=None SuspendTime=INFINITE",
        f"CfgTRES={tres(built.cpus, built.memory_mb, built.gpus, without=('node',))}",
        f"AllocTRES={allocated}",
        "CurrentWatts=0 AveWatts=0",
        *_optional(Reason=reason, Comment=built.comment),
    ]


def _memory_setting(prefix: str, memory: Memory | None) -> tuple[str, str]:
    per_cpu = memory and memory.per is Per.CPU
    return f"{prefix}MemPer{'CPU' if per_cpu else 'Node'}", str(
        memory.mb if memory else "UNLIMITED"
    )


def _admitted(kind: str, allowed: tuple[str, ...], denied: tuple[str, ...]) -> str:
    if denied and not allowed:
        return f"Deny{kind}={','.join(denied)}"
    return f"Allow{kind}={','.join(allowed) or 'ALL'}"


def partition_record(partition: Partition, config: Config, style: Style) -> list[str]:
    p, groups = partition, config.groups_by_node
    members = [groups[name] for name in hostlist.expand(p.nodes)]
    cpus, memory_mb = sum(each.cpus for each in members), sum(each.memory_mb for each in members)
    tres = texts.tres(cpus, memory_mb, len(members), sum(each.gpus for each in members), style)
    whole_nodes = p.oversubscribe.mode is Sharing.EXCLUSIVE
    defaults = _optional(DefCpuPerGPU=p.default_cpus_per_gpu, DefMemPerGPU=p.default_mb_per_gpu)
    memory = (_memory_setting("Def", p.default_memory), _memory_setting("Max", p.max_memory))
    return [
        f"PartitionName={p.name}",
        f"AllowGroups={','.join(p.allow_groups) or 'ALL'} "
        f"{_admitted('Accounts', p.allow_accounts, p.deny_accounts)} "
        f"{_admitted('Qos', p.allow_qos, p.deny_qos)}",
        f"AllocNodes=ALL Default={_yes_no(p.default)} QoS={p.qos or 'N/A'}",
        f"DefaultTime={padded_limit(p.default_minutes) if p.default_minutes else 'NONE'} "
        f"DisableRootJobs={_yes_no(p.no_root_jobs)} Exclusive={'NODE' if whole_nodes else 'NO'} "
        f"GraceTime={p.grace_s} Hidden={_yes_no(p.hidden)}",
        f"MaxNodes={p.max_nodes or 'UNLIMITED'} MaxTime={padded_limit(p.max_minutes)} "
        f"MinNodes={p.min_nodes} LLN=NO MaxCPUsPerNode=UNLIMITED MaxCPUsPerSocket=UNLIMITED",
        f"Nodes={p.nodes or NULL}",
        f"PriorityJobFactor={p.job_factor} PriorityTier={p.priority_tier} "
        f"RootOnly={_yes_no(p.root_only)} ReqResv=NO "
        f"OverSubscribe={'NO' if whole_nodes else p.oversubscribe}",
        f"OverTimeLimit=NONE PreemptMode={p.preemption or config.preemption}",
        f"State={p.state} TotalCPUs={cpus} TotalNodes={len(members)} SelectTypeParameters=NONE",
        f"JobDefaults={','.join(defaults) or NULL}",
        " ".join(map("=".join, memory)),
        f"TRES={','.join(tres)}",
    ]


def config_lines(config: Config) -> list[str]:
    """The settings that are in force. Keys that Shoal does not act on are left out."""
    settings = dict(
        [_memory_setting("Def", config.default_memory), _memory_setting("Max", config.max_memory)]
    )
    settings |= {"SLURM_VERSION": SLURM_VERSION}
    for key in CLUSTER_KEYS.values():
        if key.field and not key.field.endswith("_memory"):
            value = getattr(config if hasattr(config, key.field) else config.rules, key.field)
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            text = int(text) if isinstance(text, bool) else text
            settings[key.name] = f"{text} {key.unit}".strip() or NULL
    return [f"{name:<23} = {settings[name]}" for name in sorted(settings, key=str.lower)]

"""sacct's fields. A negative width means left-justified."""

from collections.abc import Callable

from shoal_messages.usage import Exit
from shoal_messages.jobs import DEFAULT_QOS, JobSpec
from shoal_messages.queries import RunFacts
from shoal_submit.fields import texts
from shoal_submit.fields.model import Field, Style, by_name
from shoal_submit.fields.texts import STATE_NAMES
from shoal_syntax.durations import UNLIMITED, cpu_time, padded, padded_limit
from shoal_syntax.filenames import default_output

Text = Callable[..., object] | str
_ENDED_BY_ITSELF = ("CD", "F")


def _field(name: str, width: int, text: Text, step: Text | bool = "") -> Field:
    return Field(name, name.split()[0], text, width=width, step=step)


def _blank(table: str, step: str = "") -> list[Field]:
    """Fields for things that Shoal does not record, as NAME:WIDTH."""
    entries = (entry.split(":") for entry in table.split())
    return [_field(name, int(width), "", step) for name, width in entries]


def _state(outcome: str, cancelled_by: int | None) -> str:
    return STATE_NAMES[outcome] + ("" if cancelled_by is None else f" by {cancelled_by}")


def _step_state(outcome: str) -> str:
    return STATE_NAMES[outcome if outcome in (*_ENDED_BY_ITSELF, "R", "S") else "CA"]


def _exit_code(outcome: str, exit_code: int, exit_signal: int) -> str:
    return f"{exit_code}:{exit_signal}" if outcome in _ENDED_BY_ITSELF else "0:0"


def _seconds(started_at: int, stopped_at: int, paused_s: int, style: Style) -> int:
    return style.elapsed(started_at, stopped_at, paused_s)


def _cpu_seconds(show: Callable[[int], object]) -> tuple[Text, Text]:
    return (
        lambda started_at, stopped_at, paused_s, cpus, style: show(
            cpus * style.elapsed(started_at, stopped_at, paused_s)
        ),
        lambda started_at, stopped_at, paused_s, head_cpus, style: show(
            head_cpus * style.elapsed(started_at, stopped_at, paused_s)
        ),
    )


def _planned(eligible_at: int, started_at: int, ended_at: int, style: Style) -> int:
    return max((started_at or ended_at or style.now) - eligible_at, 0) if eligible_at else 0


def _allocated(
    started_at: int, cpus: int, memory_mb: int, nodes: int, gpus: int, style: Style
) -> str:
    return ",".join(sorted(texts.tres(cpus, memory_mb, nodes, gpus, style))) if started_at else ""


def _step_allocated(facts: RunFacts, style: Style) -> str:
    assert facts.head
    parts = texts.tres(facts.head.cpus, facts.head.memory_mb, 1, len(facts.head.gpu_indexes), style)
    return ",".join(sorted(part for part in parts if not part.startswith("billing")))


def _used(show: Callable[[Exit, Style], str]) -> Text:
    """Known once the script has ended."""
    return lambda facts, style: show(facts.exit, style) if facts.exit else ""


def _cpu_time(seconds: Callable[[Exit], float]) -> Text:
    return lambda facts: cpu_time(seconds(facts.exit or Exit()))


def _usage_in(used: Exit, style: Style) -> str:
    cpu, memory = padded(int(used.user_s + used.system_s)), style.size(used.max_rss_kb, "K")
    return f"cpu={cpu},fs/disk={used.read_bytes},mem={memory}"


def _output_pattern(spec: JobSpec, task: int | None, tasks: str) -> str:
    return spec.stdout or default_output(task is not None or bool(tasks))


_RSS = _used(lambda used, style: style.size(used.max_rss_kb, "K"))
_READ = _used(lambda used, style: style.size(used.read_bytes / 2**20))
_WRITTEN = _used(lambda used, style: style.size(used.written_bytes / 2**20))
_CPU = _used(lambda used, _: padded(int(used.user_s + used.system_s)))
_NODE: Text = lambda facts: texts.batch_host(facts) if facts.exit else ""  # noqa: E731
_TASK = _used(lambda *_: "0")
_IN, _OUT = _used(_usage_in), _used(lambda used, _: f"fs/disk={used.written_bytes}")
_STARTED: Text = lambda started_at, style: style.moment(started_at)  # noqa: E731
_HEAD_CPUS: Text = lambda head_cpus: head_cpus  # noqa: E731

FIELDS = tuple(
    sorted(
        (
            _field("Account", 10, lambda account: account, True),
            _field("AdminComment", 15, lambda spec: spec.admin_comment),
            _field("AllocCPUS", 10, lambda cpus, head_cpus: head_cpus and cpus, _HEAD_CPUS),
            _field("AllocNodes", 10, lambda nodes, started_at: started_at and nodes, "1"),
            _field("AllocTRES", 10, _allocated, _step_allocated),
            _field("Cluster", 10, lambda cluster: cluster, True),
            _field("Comment", 14, lambda spec: spec.comment),
            _field("Constraints", 19, lambda spec: spec.resources.constraint),
            _field("CPUTime", 10, *_cpu_seconds(padded)),
            _field("CPUTimeRAW", 10, *_cpu_seconds(str)),
            _field("DerivedExitCode", 15, "0:0"),
            _field(
                "Elapsed",
                10,
                lambda started_at, stopped_at, paused_s, style: padded(
                    style.elapsed(started_at, stopped_at, paused_s)
                ),
                True,
            ),
            _field("ElapsedRaw", 10, _seconds, True),
            _field(
                "Eligible",
                19,
                lambda eligible_at, style: style.moment(eligible_at, "Unknown"),
                _STARTED,
            ),
            _field("End", 19, lambda ended_at, style: style.moment(ended_at, "Unknown"), True),
            _field("Exclusive", 14, texts.exclusive),
            _field(
                "ExitCode",
                8,
                _exit_code,
                lambda exit_code, exit_signal: f"{exit_code}:{exit_signal}",
            ),
            _field("Extra", 14, lambda spec: spec.extra),
            _field("GID", 6, lambda gid: gid),
            _field("Group", 9, lambda spec: spec.user.group),
            _field(
                "JobID",
                -12,
                texts.job_label,
                lambda array_id, task: (
                    f"{array_id}.batch" if task is None else f"{array_id}_{task}.batch"
                ),
            ),
            _field("JobIDRaw", -12, lambda id: id, lambda id: f"{id}.batch"),
            _field("JobName", 10, lambda name: name, "batch"),
            _field("Licenses", 10, texts.licenses),
            _field("NCPUS", 10, lambda cpus, head_cpus: head_cpus and cpus, _HEAD_CPUS),
            _field("NNodes", 8, lambda nodes: nodes, "1"),
            _field("NodeList", 15, lambda nodelist: nodelist or "None assigned", texts.batch_host),
            _field("NTasks", 8, "", "1"),
            _field("OverSubscribe", 14, texts.oversubscribe),
            _field("Partition", 10, lambda partition: partition),
            _field(
                "Planned Reserved",
                10,
                lambda eligible_at, started_at, ended_at, style: padded(
                    _planned(eligible_at, started_at, ended_at, style)
                ),
            ),
            _field(
                "PlannedCPU",
                10,
                lambda eligible_at, started_at, ended_at, cpus, style: padded(
                    cpus * _planned(eligible_at, started_at, ended_at, style)
                ),
            ),
            _field(
                "PlannedCPURAW",
                13,
                lambda eligible_at, started_at, ended_at, cpus, style: (
                    cpus * _planned(eligible_at, started_at, ended_at, style)
                ),
            ),
            _field("Priority", 10, lambda priority: priority),
            _field("QOS", 10, lambda spec: spec.qos or DEFAULT_QOS),
            _field("QOSREQ", 10, lambda spec: spec.qos),
            _field("Reason", 22, lambda reason: reason),
            _field("ReqCPUS", 8, lambda facts: facts.size.cpus, _HEAD_CPUS),
            _field("ReqMem", 10, lambda facts, style: style.size(facts.size.memory_mb)),
            _field("ReqNodes", 8, lambda facts: facts.size.nodes, "1"),
            _field(
                "ReqTRES",
                10,
                lambda facts, style: ",".join(sorted(texts.requested_tres(facts, style))),
            ),
            _field("Restarts", 8, lambda attempt: attempt),
            _field(
                "Start",
                19,
                lambda started_at, ended_at, style: style.moment(
                    started_at, "None" if ended_at else "Unknown"
                ),
                True,
            ),
            _field("State", 10, _state, _step_state),
            _field("StdErr", 20, lambda spec: spec.stderr),
            _field("StdIn", 20, lambda spec: spec.stdin or "/dev/null"),
            _field("StdOut", 20, _output_pattern),
            _field("Submit", 19, lambda submitted_at, style: style.moment(submitted_at), _STARTED),
            _field("SubmitLine", 20, lambda submit_line: submit_line),
            _field("Suspended", 10, lambda paused_s: padded(paused_s), True),
            _field("SystemComment", 15, lambda facts: facts.detail),
            _field("SystemCPU", 10, _cpu_time(lambda used: used.system_s), True),
            _field("Timelimit", 10, lambda minutes: padded_limit(minutes)),
            _field(
                "TimelimitRaw", 10, lambda minutes: "UNLIMITED" if minutes == UNLIMITED else minutes
            ),
            _field("TotalCPU", 10, _cpu_time(lambda used: used.user_s + used.system_s), True),
            _field("UID", 6, lambda uid: uid),
            _field("User", 9, lambda username: username),
            _field("UserCPU", 10, _cpu_time(lambda used: used.user_s), True),
            _field("WCKey", 10, lambda spec: spec.wckey),
            _field("WorkDir", 20, lambda spec: spec.workdir),
            # A script is one task, so its average, least and most are one figure.
            *(
                _field(name, width, "", step)
                for name, width, step in (
                    ("AveCPU", 10, _CPU),
                    ("MinCPU", 10, _CPU),
                    ("MinCPUNode", 10, _NODE),
                    ("MinCPUTask", 10, _TASK),
                    ("AveRSS", 10, _RSS),
                    ("MaxRSS", 10, _RSS),
                    ("MaxRSSNode", 10, _NODE),
                    ("MaxRSSTask", 10, _TASK),
                    ("AveDiskRead", 14, _READ),
                    ("MaxDiskRead", 12, _READ),
                    ("MaxDiskReadNode", 15, _NODE),
                    ("MaxDiskReadTask", 15, _TASK),
                    ("AveDiskWrite", 14, _WRITTEN),
                    ("MaxDiskWrite", 12, _WRITTEN),
                    ("MaxDiskWriteNode", 16, _NODE),
                    ("MaxDiskWriteTask", 16, _TASK),
                    ("TRESUsageInAve", 14, _IN),
                    ("TRESUsageInMax", 14, _IN),
                    ("TRESUsageInMin", 14, _IN),
                    ("TRESUsageInTot", 14, _IN),
                    ("TRESUsageOutAve", 15, _OUT),
                    ("TRESUsageOutMax", 15, _OUT),
                    ("TRESUsageOutMin", 15, _OUT),
                    ("TRESUsageOutTot", 15, _OUT),
                )
            ),
            *_blank(
                "Layout:9 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13",
                step="Unknown",
            ),
            *_blank("""AssocID:7 AveCPUFreq:10 AvePages:10 AveVMSize:10 BlockID:16 ConsumedEnergy:14
        ConsumedEnergyRaw:17 Container:19 DBIndex:21 FailedNode:8 Flags:19 MaxPages:8
        MaxPagesNode:12 MaxPagesTask:14 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 McsLabel:12
        OriginalSLUID:14 QOSRAW:6 ReqReservation:20 Reservation:20 ReservationId:8
        SegmentSize:11 SLUID:14
        TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMinNode:18 TRESUsageInMinTask:18
        TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
        WCKeyID:10"""),
        ),
        key=lambda field: field.header.lower(),
    )
)

BY_NAME = by_name(FIELDS)
WITH_PATHS = BY_NAME | by_name(
    tuple(_field(name, 20, texts.file_path(name.lower())) for name in ("StdErr", "StdIn", "StdOut"))
)

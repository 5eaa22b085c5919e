"""What a job asks for, what it is given, and how it ends."""

import posixpath
from enum import StrEnum
from typing import NamedTuple

from shoal_config.model import Memory, Per, Record
from shoal_syntax.dependencies import Dependency
from shoal_syntax.filenames import default_output, fill_pattern
from shoal_syntax.gres import GPU, Gres
from shoal_syntax.signals import LimitWarning

DEFAULT_QOS = "normal"


class JobState(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    COMPLETING = "COMPLETING"
    COMPLETED = "COMPLETED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    TIMEOUT = "TIMEOUT"
    NODE_FAIL = "NODE_FAIL"
    DEADLINE = "DEADLINE"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    REQUEUED = "REQUEUED"
    PREEMPTED = "PREEMPTED"


UNFINISHED = frozenset(
    {JobState.PENDING, JobState.RUNNING, JobState.SUSPENDED, JobState.COMPLETING}
)

# Slurm's whole list, since tools filter on states that no job here is ever in.
STATE_CODES = {
    "BOOT_FAIL": "BF",
    "CANCELLED": "CA",
    "COMPLETED": "CD",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "DEADLINE": "DL",
    "EXPEDITING": "EX",
    "FAILED": "F",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "PENDING": "PD",
    "PREEMPTED": "PR",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "RUNNING": "R",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
    "SUSPENDED": "S",
    "TIMEOUT": "TO",
}


class Reason(StrEnum):
    NONE = "None"
    PRIORITY = "Priority"
    RESOURCES = "Resources"
    LICENSES = "Licenses"
    HELD_BY_USER = "JobHeldUser"
    HELD_BY_ADMIN = "JobHeldAdmin"
    BEGIN_TIME = "BeginTime"
    DEPENDENCY = "Dependency"
    DEPENDENCY_NEVER = "DependencyNeverSatisfied"
    ARRAY_THROTTLE = "JobArrayTaskLimit"
    NODES_UNAVAILABLE = "ReqNodeNotAvail"
    MAINTENANCE = "ReqNodeNotAvail, Reserved for maintenance"
    BAD_CONSTRAINTS = "BadConstraints"
    PARTITION_DOWN = "PartitionDown"
    PARTITION_INACTIVE = "PartitionInactive"
    PARTITION_CONFIG = "PartitionConfig"
    PARTITION_TIME_LIMIT = "PartitionTimeLimit"
    PARTITION_NODE_LIMIT = "PartitionNodeLimit"
    RESERVATION = "Reservation"
    RESERVATION_DELETED = "ReservationDeleted"
    LIMIT = "Limit"  # Shown as the limit's own code.
    NON_ZERO_EXIT = "NonZeroExitCode"
    TIME_LIMIT = "TimeLimit"
    OUT_OF_MEMORY = "OutOfMemory"
    DEADLINE = "DeadLine"
    LAUNCH_FAILURE = "JobLaunchFailure"
    NODE_DOWN = "NodeDown"
    SYSTEM_FAILURE = "SystemFailure"


class MailType(StrEnum):
    INVALID_DEPEND = "INVALID_DEPEND"
    BEGIN = "BEGIN"
    END = "END"
    FAIL = "FAIL"
    REQUEUE = "REQUEUE"
    STAGE_OUT = "STAGE_OUT"
    TIME_LIMIT = "TIME_LIMIT"
    TIME_LIMIT_90 = "TIME_LIMIT_90"
    TIME_LIMIT_80 = "TIME_LIMIT_80"
    TIME_LIMIT_50 = "TIME_LIMIT_50"
    ARRAY_TASKS = "ARRAY_TASKS"


class SignalScope(StrEnum):
    STEPS = "steps"
    BATCH_SHELL = "batch_shell"
    EVERYTHING = "everything"


class User(Record, frozen=True):
    uid: int
    gid: int
    name: str
    group: str


class Resources(Record, frozen=True, cache_hash=True):
    """As the user asked. Zero and empty mean "not given"."""

    min_nodes: int = 0
    max_nodes: int = 0
    tasks: int = 0
    tasks_per_node: int = 0
    tasks_per_socket: int = 0
    tasks_per_core: int = 0
    tasks_per_gpu: int = 0
    cpus_per_task: int = 0
    min_cpus_per_node: int = 0
    sockets_per_node: int = 0
    cores_per_socket: int = 0
    threads_per_core: int = 0
    memory: Memory | None = None
    tmp_disk_mb: int = 0
    gres: tuple[Gres, ...] = ()
    no_gres: bool = False  # A step that wants none of its job's.
    gpus: Gres | None = None
    gpus_per_node: tuple[Gres, ...] = ()
    gpus_per_socket: Gres | None = None
    gpus_per_task: Gres | None = None
    gpu_bind: str = ""
    cpus_per_gpu: int = 0
    licenses: tuple[Gres, ...] = ()
    constraint: str = ""
    prefer: str = ""
    nodelist: str = ""
    exclude: str = ""
    distribution: str = ""
    exclusive: bool = False
    oversubscribe: bool = False
    overcommit: bool = False
    contiguous: bool = False
    spread: bool = False
    use_min_nodes: bool = False

    @property
    def all_gres(self) -> tuple[Gres, ...]:
        spread = filter(None, (self.gpus, self.gpus_per_socket, self.gpus_per_task))
        return (*self.gres, *self.gpus_per_node, *spread)

    @property
    def tres_per_task(self) -> str:
        cpus = f"cpu={self.cpus_per_task}" if self.cpus_per_task else ""
        gpus = f"gres/{gpu.kind}={gpu.count}" if (gpu := self.gpus_per_task) else ""
        return ",".join(filter(None, (cpus, gpus)))

    @property
    def counts_per_gpu(self) -> bool:
        memory = self.memory and self.memory.per is Per.GPU
        return bool(self.cpus_per_gpu or self.tasks_per_gpu or memory)

    @property
    def wants_gpus(self) -> bool:
        return any(gres.name == GPU for gres in self.all_gres)


class PayloadRef(Record, frozen=True):
    """Where a job's script and environment are stored, beside the log."""

    position: int
    id: str
    variant: int = 0  # From 1, where several jobs share it.

    @property
    def key(self) -> str:
        return f"{self.id}.{self.position}"


class Files(NamedTuple):
    stdin: str
    stdout: str
    stderr: str  # Empty if errors go with the output.


class JobSpec(Record, frozen=True):
    name: str
    user: User
    workdir: str
    payload: PayloadRef | None = None  # None for an allocation, which has no script.
    leased: bool = False  # It lasts only as long as the command that asked for it.
    resources: Resources = Resources()
    partitions: tuple[str, ...] = ()
    minutes: int = 0
    min_minutes: int = 0
    begin: int = 0
    deadline: int = 0
    dependency: Dependency = Dependency()
    cancel_if_never: bool | None = None
    requeue: bool | None = None
    no_kill: bool = False  # It outlives the failure of a node, unless its script is there.
    nice: int = 0
    priority: int = 0  # An administrator's override.
    warning: LimitWarning | None = None
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    append: bool | None = None
    mail_types: tuple[MailType, ...] = ()
    mail_user: str = ""
    account: str = ""
    qos: str = ""
    wckey: str = ""
    reservation: str = ""
    comment: str = ""
    admin_comment: str = ""
    extra: str = ""
    command: str = ""
    submit_dir: str = ""
    submit_host: str = ""
    submit_session: int = 0
    asked_at: float = 0  # When the command began.

    def files(self, job: int, array: int, task: int | None, node: str) -> Files:
        """The script's files, as full paths. `array` is zero outside an array."""

        def path(pattern: str) -> str:
            name = fill_pattern(
                pattern,
                job=job,
                array=array,
                task=task,
                name=self.name,
                user=self.user.name,
                node=node,
            )
            return name and posixpath.join(self.workdir, name)

        output = self.stdout or default_output(in_array=array > 0)
        return Files(path(self.stdin or "/dev/null"), path(output), path(self.stderr))


class Sizing(Record, frozen=True, cache_hash=True):
    """A job's size once a partition's defaults and limits are applied."""

    nodes: int = 1
    tasks: int = 1
    cpus: int = 1
    memory_mb: int = 0
    gpus: int = 0
    memory: Memory | None = None
    cpus_per_task: int = 1
    cpus_per_gpu: int = 0
    min_cpus_per_node: int = 0


class Terms(Record, frozen=True):
    """What a job gets if it runs in one of its partitions."""

    partition: str
    minutes: int
    size: Sizing


class Share(Record, frozen=True):
    """One node's part of a running job."""

    node: str
    tasks: int
    cpus: int
    memory_mb: int
    shared: bool = False
    gres: tuple[Gres, ...] = ()
    gpu_indexes: tuple[int, ...] = ()


class Stint(Record, frozen=True):
    """A size that a job had until it gave up some nodes. Fields are named as in its row."""

    nodelist: str
    nodes: int
    cpus: int
    memory_mb: int
    gpus: int
    ended_at: int
    paused_s: int  # By then, since the job's start.
    given_up: tuple[str, ...]


class Variant(Record, frozen=True, array_like=True):
    script: bytes
    arguments: tuple[bytes, ...]
    submit_line: str


class Payload(Record, frozen=True):
    """The private part of a submission. Never in the log."""

    id: str
    script: bytes
    arguments: tuple[bytes, ...]
    environment: dict[bytes, bytes]
    submit_line: str
    umask: int
    limits: dict[str, int]  # Soft limits, by the name that follows RLIMIT_.
    propagate: tuple[str, ...] = ()  # Replaces the site's choice of limits.
    login_environment: bool = False
    programs: tuple[tuple[str, tuple[bytes, ...]], ...] = ()  # A step's ranks and commands.
    x11_cookie: bytes = b""
    variants: tuple[Variant, ...] = ()  # Each stands in for those fields.

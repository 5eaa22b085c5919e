"""The description itself. It is stored in the log, so a new field needs a default."""

from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec import Struct

from shoal_syntax import hostlist
from shoal_syntax.durations import UNLIMITED
from shoal_syntax.gres import GPU, Gres


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value that is stored or sent. Defaults are left out, so a default must never change.

    None is part of a cycle, so the garbage collector need not watch them.
    """


class Per(StrEnum):
    NODE = "node"
    CPU = "cpu"
    GPU = "gpu"


class Memory(Record, frozen=True):
    mb: int  # Zero means all of the node's.
    per: Per = Per.NODE


class NodeStatus(StrEnum):
    UP = "up"
    DRAIN = "drain"
    DOWN = "down"


class NodeGroup(Record, frozen=True):
    """Nodes that are alike: one NodeName line."""

    names: str
    cpus: int = 1
    sockets: int = 1
    cores_per_socket: int = 1
    threads_per_core: int = 1
    memory_mb: int = 1
    tmp_disk_mb: int = 0
    weight: int = 1
    features: tuple[str, ...] = ()
    gres: tuple[Gres, ...] = ()
    comment: str = ""
    status: NodeStatus = NodeStatus.UP
    reason: str = ""
    gpu_files: tuple[str, ...] = ()  # From gres.conf: none, or one for each GPU, "" if not known.

    @property
    def cpus_per_core(self) -> int:
        """A site that sets CPUs to the number of cores does not schedule threads."""
        threads = self.sockets * self.cores_per_socket * self.threads_per_core
        return self.threads_per_core if self.cpus == threads else 1

    @property
    def gpus(self) -> int:
        return sum(gres.count for gres in self.gres if gres.name == GPU)

    @property
    def gpu_models(self) -> tuple[str, ...]:
        """The model at each of a node's GPU indexes."""
        return tuple(g.model for g in self.gres if g.name == GPU for _ in range(g.count))


class PartitionState(StrEnum):
    UP = "UP"
    DOWN = "DOWN"  # Takes jobs, and starts none.
    DRAIN = "DRAIN"  # Starts jobs, and takes none.
    INACTIVE = "INACTIVE"


class Sharing(StrEnum):
    NO = "NO"
    YES = "YES"
    FORCE = "FORCE"
    EXCLUSIVE = "EXCLUSIVE"


class OverSubscribe(Record, frozen=True):
    mode: Sharing = Sharing.NO
    jobs_per_cpu: int = 1

    def __str__(self) -> str:
        counted = self.mode in (Sharing.YES, Sharing.FORCE)
        return f"{self.mode}:{self.jobs_per_cpu}" if counted else self.mode.value


class Preemption(StrEnum):
    OFF = "OFF"
    CANCEL = "CANCEL"
    REQUEUE = "REQUEUE"
    SUSPEND = "SUSPEND"


class Partition(Record, frozen=True):
    name: str
    nodes: str = ""
    default: bool = False
    state: PartitionState = PartitionState.UP
    hidden: bool = False
    max_minutes: int = UNLIMITED
    default_minutes: int = 0
    min_nodes: int = 0
    max_nodes: int = 0  # Zero means no limit.
    default_memory: Memory | None = None
    max_memory: Memory | None = None
    default_mb_per_gpu: int = 0
    default_cpus_per_gpu: int = 0
    oversubscribe: OverSubscribe = OverSubscribe()
    allow_groups: tuple[str, ...] = ()
    root_only: bool = False
    no_root_jobs: bool = False
    priority_tier: int = 1
    job_factor: int = 1
    allow_accounts: tuple[str, ...] = ()
    deny_accounts: tuple[str, ...] = ()
    allow_qos: tuple[str, ...] = ()
    deny_qos: tuple[str, ...] = ()
    qos: str = ""
    billing: tuple[float, ...] = ()  # For a CPU, a megabyte, a node and a GPU.
    preemption: Preemption | None = None  # None for the cluster's choice.
    grace_s: int = 0

    @property
    def members(self) -> frozenset[str]:
        return _members(self.nodes)

    def admits(self, uid: int, groups: tuple[str, ...]) -> bool:
        allowed = not self.allow_groups or not set(groups).isdisjoint(self.allow_groups)
        return uid == 0 or allowed

    def shown_to(self, uid: int, groups: tuple[str, ...]) -> bool:
        return uid == 0 or (not self.hidden and self.admits(uid, groups))


class Enforcement(StrEnum):
    NO = "NO"
    ANY = "ANY"
    ALL = "ALL"


class NodeRules(Record, frozen=True):
    """What a node needs to know of the site in order to run a job."""

    cluster: str = "shoal"
    prolog: str = ""
    epilog: str = ""
    task_prolog: str = ""
    task_epilog: str = ""
    hook_timeout_s: int = 0  # Zero means no limit.
    kill_wait_s: int = 30
    overtime_minutes: int = 0
    enforce_memory: bool = True
    append_to_files: bool = False
    propagated_limits: tuple[str, ...] = ("ALL",)
    unpropagated_limits: tuple[str, ...] = ()


class Totals(NamedTuple):
    nodes: int
    cpus: int


class Config(Record, frozen=True, gc=True, dict=True):
    nodes: tuple[NodeGroup, ...] = ()  # Where two groups name a node, the later one holds.
    partitions: tuple[Partition, ...] = ()
    rules: NodeRules = NodeRules()
    first_job_id: int = 1
    max_array_size: int = 1_000_001
    max_job_count: int = 2_000_000
    min_job_age_s: int = 300
    node_timeout_s: int = 300
    return_to_service: int = 1
    default_memory: Memory | None = None
    max_memory: Memory | None = None
    default_mb_per_gpu: int = 0
    default_cpus_per_gpu: int = 0
    select_parameters: str = ""
    select_type: str = "select/cons_tres"
    enforce_limits: Enforcement = Enforcement.ANY
    gres_types: tuple[str, ...] = ()
    licenses: tuple[Gres, ...] = ()
    requeue_jobs: bool = True
    no_root_jobs: bool = False
    dependency_parameters: tuple[str, ...] = ()
    admin_user: str = "root"
    mail_program: str = "/bin/mail"
    mail_domain: str = ""
    scheduler_type: str = "sched/backfill"
    priority_type: str = "priority/multifactor"
    priority_flags: tuple[str, ...] = ()
    age_weight: int = 0
    fair_share_weight: int = 0
    size_weight: int = 0
    partition_weight: int = 0
    qos_weight: int = 0
    favor_small: bool = False
    max_age_s: int = 7 * 86400
    half_life_s: int = 7 * 86400  # Zero means that usage never fades.
    enforced: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    preempt_type: str = "preempt/none"
    preemption: Preemption = Preemption.OFF
    detected: bool = False  # It comes from no file.

    def partition(self, name: str) -> Partition | None:
        return self.partitions_by_name.get(name)

    @cached_property
    def partitions_by_name(self) -> dict[str, Partition]:
        return {each.name: each for each in reversed(self.partitions)}

    @cached_property  # A site may give each node a line, and then even hashing them is slow.
    def groups_by_node(self) -> dict[str, NodeGroup]:
        return _groups_by_node(self.nodes)

    @cached_property
    def best_job_factor(self) -> int:
        return max(each.job_factor for each in self.partitions)

    @cached_property
    def totals(self) -> Totals:
        groups = self.groups_by_node.values()
        return Totals(len(groups), sum(group.cpus for group in groups))

    @cached_property
    def node_ranks(self) -> dict[str, int]:
        """Each node's place in the order of names."""
        return _node_ranks(self.nodes)


@lru_cache(maxsize=256)
def _members(nodes: str) -> frozenset[str]:
    return frozenset(hostlist.expand(nodes))


@lru_cache(maxsize=4)
def _node_ranks(groups: tuple[NodeGroup, ...]) -> dict[str, int]:
    names = sorted(_groups_by_node(groups), key=hostlist.natural_order)
    return {name: rank for rank, name in enumerate(names)}


@lru_cache(maxsize=4)
def _groups_by_node(groups: tuple[NodeGroup, ...]) -> dict[str, NodeGroup]:
    return {name: group for group in groups for name in hostlist.expand(group.names)}

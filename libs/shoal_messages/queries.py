"""What accounting is asked, and the rows that it answers with."""

from typing import Any, NamedTuple, NewType

from msgspec import Struct

from shoal_config.model import Config, NodeStatus, Record
from shoal_messages.events import Host
from shoal_messages.jobs import Files, Share, Sizing
from shoal_messages.policy import (
    Association,
    Factors,
    Member,
    PriorityRow,
    Qos,
    Reservation,
    ShareRow,
)
from shoal_messages.requests import Caller, Selection
from shoal_messages.usage import Exit
from shoal_syntax.gres import Gres

KEEPALIVE_S = 1  # While it works on an answer, accounting sends an empty page this often.


Json = NewType("Json", str)  # A struct, as JSON.


class RunFacts(Record, frozen=True):
    """The parts of a job's row that no query filters on."""

    size: Sizing
    tasks: int = 0
    head: Share | None = None  # The share on the script's node.
    by_node: tuple[tuple[int, int], ...] = ()  # The CPUs and megabytes on each of its hosts.
    exit: Exit | None = None
    derived: Exit | None = None  # The worst of the steps' exits, and their usage.
    node_rss_kb: int = 0  # Of a step, on the node where its tasks had the most.
    detail: str = ""
    files: Files | None = None  # If an update has since changed what the spec would give.


class Timing(Record, frozen=True):
    """For traces, which need more than whole seconds."""

    trace: str
    submitted: float = 0
    started: float = 0
    launched: float = 0
    ended: float = 0
    recorded: float = 0  # When accounting learned that it had finished.


class JobRow(NamedTuple):
    """One attempt of a job, or a set of array tasks that have not started. Zero is "no time"."""

    id: int
    attempt: int
    step: int  # NO_STEP, except in the table of steps.
    latest: bool
    array_id: int  # The job's own id, outside an array.
    task: int | None
    tasks: str
    throttle: int
    uid: int
    gid: int
    username: str
    name: str
    partition: str
    account: str
    state: str  # As squeue sees it: PD, R, CG, ...
    outcome: str  # As sacct sees it: settled as soon as the job is ending.
    reason: str
    dependency: str
    priority: int
    payer: str  # ACCOUNT/USER, while the job's age and fair share add to its priority.
    planned_at: int  # These two are the scheduler's word at the time of asking.
    planned_nodes: str
    minutes: int
    submitted_at: int
    eligible_at: int
    started_at: int
    stopped_at: int  # When the clock stopped: the end, or the suspension.
    ended_at: int
    paused_s: int
    nodes: int
    cpus: int
    head_cpus: int  # On the script's node; zero if no script has started.
    steps: int  # How many have started, besides the script.
    memory_mb: int
    gpus: int
    nodelist: str
    hosts: list[str]
    exit_code: int
    exit_signal: int
    cancelled_by: int | None
    spec: Json  # A JobSpec.
    facts: Json  # RunFacts.
    timing: Json
    stints: Json  # A Stint for each size that it had before the present one.


Span = tuple[int, int]


class JobFilter(Record, frozen=True):
    selection: Selection = Selection()
    history: bool = False  # As sacct sees jobs, and not as squeue does.
    since: int = 0
    until: int = 0
    all_attempts: bool = False
    visible_to: Caller | None = None  # Leave out others' jobs in partitions hidden from them.
    except_uid: int | None = None
    gids: tuple[int, ...] = ()
    reasons: tuple[str, ...] = ()
    licenses: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    node_span: Span | None = None
    cpu_span: Span | None = None
    minutes_span: Span | None = None
    elapsed_span: Span | None = None


class Question(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class ListJobs(Question, frozen=True):
    """Answered by pages of rows. An order is a column or `spec.FIELD`, with `-` for descending."""

    filter: JobFilter
    columns: tuple[str, ...]
    order: tuple[str, ...] = ()


class ListSteps(Question, frozen=True):
    """The steps of some attempts, as rows of the same form."""

    attempts: list[tuple[int, int]]
    columns: tuple[str, ...]
    running: bool = False


class SumUsage(Question, frozen=True):
    """Answered with CPU-seconds between two times, as a user, an account and a sum; most first."""

    since: int
    until: int


class DescribeCluster(Question, frozen=True):
    with_nodes: bool = True
    only: tuple[str, ...] = ()  # Of the nodes, if any are named.


class Await(Question, frozen=True):
    """Answered with whether a job has got so far, once it has or after a while."""

    job: int
    start: bool = False  # Until it is ready for steps, rather than until it has finished.
    steps_ended: int | None = None  # Or until more than so many of its steps have ended.
    task: int | None = None  # Of an array, until that one has finished.
    at_once: bool = False


class DescribePolicy(Question, frozen=True):
    """Answered with a PolicyView, of which each of these parts is filled in only if wanted."""

    register: bool = True  # The associations, members and QOS.
    shares: bool = False
    priorities: bool = False
    outages: bool = False
    jobs: frozenset[int] = frozenset()  # These two narrow the priorities.
    users: frozenset[str] = frozenset()


class Place(NamedTuple):
    """An event: a position in the log, and its number there, from 1."""

    position: int = 0
    number: int = 0

    def __str__(self) -> str:
        return f"{self.position}.{self.number}"


class ListEvents(Question, frozen=True):
    """Answered with an EventPage. Each filter that is given must match."""

    after: Place = Place()
    since: int = 0
    jobs: tuple[int, ...] = ()
    uids: tuple[int, ...] = ()
    nodes: frozenset[str] = frozenset()
    types: tuple[str, ...] = ()
    wait: bool = False  # A while, for the log to grow.


class Entry(Struct, frozen=True):
    place: Place
    at: float
    event: bytes  # JSON, so that submit can show types that it does not know.


class EventPage(Struct, frozen=True):
    entries: list[Entry]
    reached: Place
    more: bool
    end: int  # Of the log.


AnyQuestion = (
    ListEvents | ListJobs | ListSteps | SumUsage | DescribeCluster | DescribePolicy | Await
)


class Query(Struct, frozen=True):
    position: int  # The answer must reflect the log this far.
    question: AnyQuestion
    caller: Caller
    trace: str = ""
    at: int = 0  # About the cluster as it was by the end of this second.


class Page(Struct, frozen=True, omit_defaults=True):
    number: int
    last: bool
    content: bytes = b""
    error: str = ""


Rows = list[list[Any]]


class NodeRow(Record, frozen=True):
    name: str
    status: NodeStatus = NodeStatus.UP
    reason: str = ""
    reason_by: str = ""
    reason_at: int = 0
    responding: bool = False
    host: Host | None = None
    jobs: int = 0
    completing: bool = False
    cpus: int = 0
    memory_mb: int = 0
    gres: tuple[Gres, ...] = ()
    gpu_indexes: tuple[int, ...] = ()
    busy_at: int = 0


class PolicyView(Struct, frozen=True):
    """As far as PrivateData lets the caller see."""

    weights: Factors
    founded_at: int
    shows_usage: bool
    associations: list[Association] = []  # With the QOS that they inherit.
    members: list[Member] = []
    qos: list[Qos] = []
    shares: list[ShareRow] = []
    priorities: list[PriorityRow] = []
    outages: list[tuple[int, int, int]] = []  # So many CPUs were down from one time to another.


class Access(Record, frozen=True):
    """What depends on who asks."""

    reservations: tuple[Reservation, ...] = ()
    barred: tuple[str, ...] = ()  # The values of PrivateData that hold for them.


class ClusterView(Record, frozen=True):
    config: Config
    nodes: list[NodeRow]
    licenses_used: dict[str, int]
    access: Access = Access()

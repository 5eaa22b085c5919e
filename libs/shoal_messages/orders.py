"""What the scheduler tells node agents."""

from msgspec import Struct

from shoal_config.model import Config, NodeGroup, NodeRules, Record
from shoal_messages.events import Checkpoint
from shoal_messages.jobs import JobSpec, JobState, PayloadRef, Share, SignalScope, Sizing
from shoal_messages.steps import NO_STEP, StepSpec

HEARTBEAT_S = 10
_MOST_HEARTBEATS_PER_S = 200  # From all the nodes together.

AttemptKey = tuple[int, int, str, int]  # Job, attempt, node and step.


def heartbeat_s(config: Config) -> float:
    pause_s = max(config.totals.nodes / _MOST_HEARTBEATS_PER_S, HEARTBEAT_S)
    return min(config.node_timeout_s / 4 or pause_s, pause_s)


class Signal(Record, frozen=True):
    serial: int  # From 1, within a job or a step, so that each is delivered once.
    number: int
    scope: SignalScope


class Control(Record, frozen=True):
    """The state that an attempt should be in. Being told twice changes nothing."""

    limit_s: int | None
    suspended: bool = False
    stop: JobState | None = None
    at_once: bool = False
    abandoned: bool = False
    signals: tuple[Signal, ...] = ()  # The latest.


class ArrayTask(Record, frozen=True):
    array: int
    index: int
    count: int
    first: int
    last: int
    step: int


class Assignment(Record, frozen=True):
    """A node's part of an attempt. The first node runs the script; the others stand by."""

    job: int
    attempt: int
    share: Share
    built: NodeGroup
    runs_script: bool
    control: Control
    spec: JobSpec
    size: Sizing
    partition: str
    started_at: float
    nodelist: str
    node_count: int
    tasks: int
    tasks_per_node: str
    cpus_per_node: str
    report_prepared: bool
    rules: NodeRules
    trace: str
    task: ArrayTask | None = None

    @property
    def key(self) -> AttemptKey:
        return self.job, self.attempt, self.share.node, NO_STEP

    @property
    def script(self) -> PayloadRef | None:
        return self.spec.payload if self.runs_script else None


class StepAssignment(Record, frozen=True):
    """A node's part of a step. It follows the job's own assignment."""

    job: int
    attempt: int
    step: int
    share: Share
    control: Control
    spec: StepSpec
    nodelist: str
    tasks_per_node: str
    node_index: int

    @property
    def key(self) -> AttemptKey:
        return self.job, self.attempt, self.share.node, self.step


class Orders(Struct, omit_defaults=True):
    """Numbered within a session, so that an agent notices a gap and registers again."""

    number: int
    checkpoint: Checkpoint = Checkpoint()  # How far the log had got.
    assignments: list[Assignment] = []
    steps: list[StepAssignment] = []
    payloads: dict[str, bytes] = {}  # Those of them that the scheduler had at hand.
    forget: list[AttemptKey] = []  # Their end is in the log.
    complete: bool = False  # By now the session has been told of all that it should be running.
    at: float = 0  # The cluster's time.
    heartbeat_s: float = HEARTBEAT_S
    node_count: int = 0  # Of the session's nodes.
    diverged: str = ""  # The agent's earlier orders came from another log, so it must stop.

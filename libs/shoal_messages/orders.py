"""What the scheduler tells node agents."""

from msgspec import Struct

from shoal_config.model import NodeRules, Record
from shoal_messages.events import Checkpoint
from shoal_messages.jobs import JobSpec, JobState, Share, SignalScope, Sizing

HEARTBEAT_S = 10

AttemptKey = tuple[int, int, str]  # Job, attempt and node.


class Control(Record, frozen=True):
    """The state that an attempt should be in. Being told twice changes nothing."""

    limit_s: int | None
    suspended: bool = False
    stop: JobState | None = None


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
        return self.job, self.attempt, self.share.node


class SignalOrder(Record, frozen=True):
    key: AttemptKey
    signal: int
    scope: SignalScope


class Orders(Struct, omit_defaults=True):
    """Numbered within a session, so that an agent notices a gap and registers again."""

    number: int
    checkpoint: Checkpoint = Checkpoint()  # How far the log had got.
    assignments: list[Assignment] = []
    signals: list[SignalOrder] = []
    forget: list[AttemptKey] = []  # Their end is in the log.
    complete: bool = False  # By now the session has been told of all that it should be running.
    diverged: str = ""  # The agent's earlier orders came from another log, so it must stop.

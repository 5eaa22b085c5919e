"""What the scheduler is asked, by users through submit and by the other services."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from shoal_config.model import Record
from shoal_messages.events import Checkpoint, Host
from shoal_messages.jobs import JobSpec, JobState, SignalScope
from shoal_messages.steps import NO_STEP, StepSpec
from shoal_messages.usage import Exit
from shoal_syntax.jobids import JobRef

PATIENCE_S = 10  # From a request's first sending to its deadline.
MEMORY_S = 120  # How long after the deadline its answer can still be had.


class Caller(Record, frozen=True):
    uid: int
    name: str
    groups: tuple[str, ...] = ()


class Action(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class Submit(Action, frozen=True):
    spec: JobSpec
    array: str = ""
    hold: bool = False
    test_only: bool = False
    first_step: StepSpec | None = None  # Started in the same turn, if the job is.


class SubmitMany(Action, frozen=True):
    """In order, as far as the first that is refused."""

    jobs: list[Submit]


class Selection(Record, frozen=True):
    """Jobs by id, or all unfinished jobs, narrowed by each filter that is given."""

    refs: tuple[JobRef, ...] = ()
    uids: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    wckeys: tuple[str, ...] = ()
    reservations: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    among: tuple[int, ...] | None = None  # For one part of a large request: the ids that it covers.


class OnJobs(Action, frozen=True):
    jobs: Selection


class Cancel(OnJobs, frozen=True):
    at_once: bool = False  # KILL, without TERM's period of grace.


class Signal(OnJobs, frozen=True):
    signal: int
    scope: SignalScope


class Hold(OnJobs, frozen=True):
    user_may_release: bool = False


class Release(OnJobs, frozen=True):
    pass


class Requeue(OnJobs, frozen=True):
    hold: bool = False


class Suspend(OnJobs, frozen=True):
    pass


class Resume(OnJobs, frozen=True):
    pass


class UpdateJobs(OnJobs, frozen=True):
    changes: dict[str, Any]  # New values for fields of JobSpec and Resources, `end` or `cpus`.
    add_minutes: int = 0
    throttle: int | None = None


class StartStep(Action, frozen=True):
    job: int
    spec: StepSpec


class StopStep(Action, frozen=True):
    job: int
    step: int
    at_once: bool = False
    abandoned: bool = False
    signal: int = 0  # To send first.


class SignalStep(Action, frozen=True):
    job: int
    step: int
    signal: int


class Renew(Action, frozen=True):
    """The command that owns an allocation, or a step, is still there."""

    job: int
    step: int | None = None
    describe: bool = False  # Answer with the allocation's variables, once it is ready.


class Relinquish(Action, frozen=True):
    """Ends an allocation, with the exit of the command that it was made for."""

    job: int
    exit: Exit
    outcome: JobState | None = None  # If the exit does not tell.


class NodeCommand(StrEnum):
    DRAIN = "DRAIN"
    DOWN = "DOWN"
    RESUME = "RESUME"
    UNDRAIN = "UNDRAIN"
    IDLE = "IDLE"


class UpdateNodes(Action, frozen=True):
    nodes: str
    command: NodeCommand | None = None
    reason: str = ""
    settings: dict[str, str] = {}  # slurm.conf's keys, in lower case.


class UpdatePartition(Action, frozen=True):
    name: str
    settings: dict[str, str]


class Administer(Action, frozen=True):
    """One command of sacctmgr, or of scontrol on a reservation. Keys are in lower case."""

    verb: Literal["add", "modify", "delete"]
    kind: Literal["account", "user", "qos", "reservation"]
    names: tuple[str, ...]
    accounts: tuple[str, ...] = ()  # Which of a user's associations.
    settings: dict[str, str] = {}  # A key may end in + or -. Times are in seconds.
    dry_run: bool = False


class Estimate(Action, frozen=True):
    """When waiting jobs should start. Ask until not `pending`."""

    as_of: float
    jobs: tuple[int, ...] = ()  # And arrays.
    uids: tuple[int, ...] = ()  # If no job is named. With neither, it asks about all.


class Explain(Action, frozen=True):
    """Why a job waits. Ask until not `pending`."""

    as_of: float
    job: int
    tasks: str = ""  # Which of an array's waiting tasks, if not all.


class Reconfigure(Action, frozen=True):
    pass


class Ping(Action, frozen=True):
    pass


class SettleMail(Action, frozen=True):
    id: int
    error: str = ""


AnyAction = (
    Submit
    | SubmitMany
    | Cancel
    | Signal
    | Hold
    | Release
    | Requeue
    | Suspend
    | Resume
    | UpdateJobs
    | StartStep
    | StopStep
    | SignalStep
    | Renew
    | Relinquish
    | UpdateNodes
    | UpdatePartition
    | Administer
    | Estimate
    | Explain
    | Reconfigure
    | Ping
    | SettleMail
)


class Request(Struct, frozen=True, tag=True):
    id: str
    deadline: float
    caller: Caller
    action: AnyAction
    trace: str = ""


class Enclosure(Struct, frozen=True, tag=True):
    """A payload, encoded. It is apart from its request, which could find its way into the log."""

    key: str  # A reference's, or a step's channel.
    payload: bytes


class Errand(Request, frozen=True, tag="Request"):
    """A request from accounting, which speaks for no user."""

    action: Estimate | SettleMail


class Fault(StrEnum):
    TIME_LIMIT = "time_limit"
    MEMORY = "memory"
    STOPPED = "stopped"  # A step that was ended from outside.
    LAUNCH = "launch"  # The job's own fault: a file, a folder or an interpreter.
    NODE = "node"  # The node's fault, before the script began: its prolog or its spool.
    LOST = "lost"  # The supervisor died, and the job's end is unknown.


class Progress(Record, frozen=True):
    """All that a node knows of its part of an attempt. Each report replaces the one before."""

    job: int
    attempt: int
    node: str
    step: int = NO_STEP
    prepared: bool = False
    launched_at: float = 0
    ended_at: float = 0
    fault: Fault | None = None
    detail: str = ""
    exit: Exit | None = None
    epilog_error: str = ""
    aborts: bool = False  # The step must end on its other nodes too.
    vacated: bool = False

    @property
    def key(self) -> tuple[int, int, str, int]:
        return self.job, self.attempt, self.node, self.step


class Register(Struct, frozen=True, tag=True):
    """Opens a session, and asks for everything that the nodes should be running."""

    session: str
    nodes: str  # Empty for all of them, as on a one-host cluster.
    host: Host
    seen: Checkpoint  # The furthest that the agent's orders have come from.
    finished: list[Progress]  # Heard first, so that a restarted machine's results still count.


class Report(Struct, frozen=True, tag=True):
    """News from an agent. With no news, it is a heartbeat."""

    session: str
    progress: list[Progress]

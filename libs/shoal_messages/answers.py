"""The scheduler's replies."""

from enum import Enum

from shoal_config.model import Record


class Error(Enum):
    """Slurm's words, which scripts and tools match."""

    ACCESS_DENIED = "Access/permission denied"
    ACCOUNT = "Invalid account or account/partition combination specified"
    ALREADY_DONE = "Job/step already completing or completed"
    ALREADY_FINISHED = "Job has already finished"
    ARRAY = "Invalid job array specification"
    BUSY = "Requested nodes are busy"
    CONFIGURATION = "Invalid configuration"
    CPU_COUNT = "More processors requested than permitted"
    DEPENDENCY = "Job dependency problem"
    DEPENDENCY_CYCLE = "Circular job dependency"
    DISABLED = "Requested operation is presently disabled"
    EXPIRED = "Socket timed out on send/recv operation"
    FEATURE = "Invalid feature specification"
    GRES = "Invalid generic resource (gres) specification"
    GROUP = "User's group not permitted to use this partition"
    INTERNAL = "Unexpected message received"
    JOB_ID = "Invalid job id specified"
    LICENSES = "Invalid license specification"
    LIMIT = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    MEMORY = "Memory required by task is not available"
    NICE = "Invalid nice value"
    NODE_CONFIG = "Requested node configuration is not available"
    NODE_COUNT = "Node count specification invalid"
    NODE_NAME = "Invalid node name specified"
    NODE_STATE = "Invalid node state transition"
    NODES_NOT_IN_PARTITION = "Requested nodes not in this partition"
    NO_PARTITION = "No partition specified or system default partition"
    NOT_PENDING = "Job is no longer pending execution"
    NOT_RUNNING = "Job is not running"
    NOT_SUPPORTED = "Requested operation not supported on this system"
    NOT_SUSPENDED = "Job is not suspended"
    PARTITION = "Invalid partition name specified"
    PARTITION_CLOSED = "Required partition not available (inactive or drain)"
    PENDING = "Job is pending execution"
    QOS = "Invalid qos specification"
    QUEUE_FULL = "Resource temporarily unavailable"
    RESERVATION = "Requested reservation is invalid"
    RESERVATION_ACCESS = "Access denied to requested reservation"
    RESERVATION_STARTED = "Reservation already started"
    RESERVATION_OVERLAP = "Requested reservation overlaps with another reservation"
    TIME_LIMIT = "Requested time limit is invalid (missing or exceeds some limit)"
    TIME_MIN = "Invalid time-min specification (exceeds job's time or other limits)"
    STEP_LIMIT = "Step limit reached for this job"
    USER_ID = "Invalid user id"


class Refusal(Record, frozen=True):
    error: Error
    hint: str = ""  # The cause, in Shoal's words.
    detail: str = ""  # A line that Slurm prints before the error.
    job: str = ""


class Refused(Exception):
    def __init__(self, error: Error, hint: str = "", detail: str = "") -> None:
        super().__init__(hint or error.value)
        self.refusal = Refusal(error, hint, detail)


class Forecast(Record, frozen=True):
    start: int
    cpus: int
    nodelist: str
    partition: str


class Layout(Record, frozen=True):
    """Where a step runs."""

    step: int
    nodelist: str


class Answer(Record, frozen=True):
    """A request on several jobs may succeed for some and be refused for others."""

    job: int = 0
    jobs: tuple[int, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    hints: tuple[str, ...] = ()
    forecast: Forecast | None = None
    host: str = ""
    layout: Layout | None = None
    sequel: str = ""  # The id of the request for its first step, which may have a layout.
    busy: int | None = None  # No room for the step yet. So many of the job's steps have ended.
    pending: bool = False  # Ask again. With `busy`: the job itself has yet to start.
    variables: dict[str, str] | None = None
    lines: tuple[str, ...] = ()  # What was done, or why a job waits.
    estimates: list[tuple[int, int, str]] | None = None  # A job, its start, and perhaps its nodes.
    over: bool = False  # What was to be renewed has ended.
    departed: tuple[int, ...] = ()  # By index, the step's nodes that its job no longer has.

    @property
    def expired(self) -> bool:
        return any(refusal.error is Error.EXPIRED for refusal in self.refusals)

"""The state. Only `evolve` changes it, in place."""

from collections import deque

from msgspec import Struct, field

from shoal_config.model import Config, NodeStatus, Preemption
from shoal_messages.answers import Answer
from shoal_messages.events import Host, MailQueued, RequestBegun
from shoal_messages.jobs import (
    UNFINISHED,
    JobSpec,
    JobState,
    MailType,
    Reason,
    Share,
    Stint,
    Terms,
)
from shoal_messages.orders import Signal
from shoal_messages.policy import Payer, Tres
from shoal_messages.steps import StepSpec
from shoal_messages.usage import Exit
from shoal_state.history import Outcomes, Standing, TaskIds
from shoal_state.metering import Meter
from shoal_state.register import Register
from shoal_syntax.tasks import TaskSet


class Step(Struct, gc=False):
    id: int
    spec: StepSpec
    started_at: float
    shares: tuple[Share, ...]
    nodelist: str
    running: dict[str, Share]
    occupied: set[str]  # Nodes stay here until they have handed over their output.
    stopping: bool = False
    at_once: bool = False
    abandoned: bool = False
    cancelled_by: int | None = None
    outcome: JobState = JobState.COMPLETED
    ended_at: float = 0
    signals: tuple[Signal, ...] = ()
    exit: Exit | None = None
    node_rss_kb: int = 0  # On the node where its tasks had the most.
    detail: str = ""


class Preempted(Struct, frozen=True, gc=False):
    by: int
    how: Preemption
    grace_ends_at: float


class Run(Struct, gc=False):
    """What an attempt has once it has started."""

    spec: JobSpec  # As it was then: an update does not move files or licences.
    terms: Terms
    started_at: float
    shares: tuple[Share, ...]
    nodelist: str
    occupied: dict[str, Share]  # With the nodes that it has given up but not yet vacated.
    unprepared: set[str]
    priority: int
    tres: Tres
    meters: tuple[Payer, ...]
    usage_factor: float
    preempted: Preempted | None = None
    borrowers: tuple[int, ...] = ()  # The jobs that have had its CPUs since it was suspended.
    suspended_at: float = 0
    paused_s: float = 0
    exit: Exit | None = None
    launched_at: float = 0  # When the script's node began it.
    signals: tuple[Signal, ...] = ()
    steps: dict[int, Step] = {}  # Those that still occupy a node.
    steps_started: int = 0
    steps_ended: int = 0  # Counted on each node.
    derived: Exit | None = None
    stints: tuple[Stint, ...] = ()
    given_up: frozenset[str] = frozenset()

    @property
    def nodes(self) -> list[str]:
        return [share.node for share in self.shares]

    @property
    def script_node(self) -> str:
        return self.shares[0].node if self.spec.payload else ""

    @property
    def due_at(self) -> float:
        """When the time limit runs out."""
        return self.started_at + self.paused_s + 60 * self.terms.minutes

    @property
    def lends_cpus(self) -> bool:
        return self.preempted is not None and self.preempted.how is Preemption.SUSPEND

    @property
    def doomed(self) -> Preempted | None:
        return None if self.lends_cpus else self.preempted


class Ending(Struct, frozen=True, gc=False):
    outcome: JobState
    at: float
    detail: str = ""
    cancelled_by: int | None = None


class Job(Struct, gc=False):
    """One attempt of a job, or a set of an array's tasks that wait together."""

    id: int
    spec: JobSpec
    terms: tuple[Terms, ...]
    trace: str
    submitted_at: float
    array_id: int = 0
    task: int | None = None
    tasks: TaskSet | None = None
    attempt: int = 0
    state: JobState = JobState.PENDING
    reason: Reason = Reason.NONE
    limit: str = ""
    hold: Reason | None = None
    unmet: dict[int, bool] | None = None  # Open conditions, and whether each has failed.
    eligible_at: float = 0
    run: Run | None = None
    ending: Ending | None = None
    requeued: bool = False  # A new attempt follows this one.
    mailed: tuple[MailType, ...] = ()

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def ready(self) -> bool:
        """Whether steps can start."""
        return self.state is JobState.RUNNING and not (self.run and self.run.unprepared)

    @property
    def reason_code(self) -> str:
        return self.limit if self.reason is Reason.LIMIT else self.reason.value

    @property
    def partitions(self) -> tuple[str, ...]:
        return (self.run.terms.partition,) if self.run else self.spec.partitions

    @property
    def first_task(self) -> int:
        return self.tasks.first if self.tasks else self.task or 0

    @property
    def label(self) -> str:
        if self.tasks:
            return f"{self.array_id}_[{self.tasks.listed(most_spans=16)}]"
        return str(self.id) if self.task is None else f"{self.array_id}_{self.task}"

    @property
    def standing(self) -> Standing:
        if self.requeued:
            return Standing()
        started_at = int(self.run.started_at) if self.run else 0
        if not (self.ending and self.finished):
            return Standing(started_at)
        ended_at = int(self.ending.at)
        return Standing(started_at or ended_at, ended_at, self.state is JobState.COMPLETED)


class Array(Struct):
    tasks: TaskSet
    throttle: int
    uid: int  # Its owner's, since the job that has its id may be forgotten before the others.
    ids: TaskIds = field(default_factory=TaskIds)
    unfinished: set[int] = set()
    waiting: int = 0  # These three count jobs, of which one may hold many tasks.
    running: int = 0
    failed: int = 0
    last_start: int = 0
    last_end: int = 0
    exit_codes: tuple[int, int] | None = None  # The lowest and the highest.
    mailed: tuple[MailType, ...] = ()

    @property
    def standing(self) -> Standing:
        started_at = 0 if self.waiting else self.last_start
        return Standing(started_at, 0 if self.unfinished else self.last_end, not self.failed)


class Node(Struct):
    status: NodeStatus = NodeStatus.UP
    reason: str = ""
    reason_by: str = ""
    reason_at: float = 0
    responding: bool = False
    host: Host | None = None
    shares: dict[int, Share] = {}
    busy_at: float = 0
    down_since: int = 0

    @property
    def available(self) -> bool:
        return self.responding and self.status is NodeStatus.UP


class Undertaking(Struct):
    """A request that goes on over several turns."""

    begun: RequestBegun
    below: int = 0
    answer: Answer = Answer()
    takeovers: int = 0  # Since it last advanced.


class Changes(Struct):
    """What events have touched since someone last took it: the cue for indexes and projections."""

    jobs: dict[tuple[int, int], Job] = {}  # By id and attempt.
    steps: dict[tuple[int, int, int], Step] = {}  # Their jobs are in `jobs`.
    started: list[Job] = []
    finished: list[Job] = []
    nodes: set[str] = set()
    config: bool = False


class State(Struct):
    leader: str = ""  # The term of the scheduler that last took office.
    loaded: Config = Config()  # As the file had it.
    config: Config = Config()  # With the changes made since by scontrol.
    nodes: dict[str, Node] = {}
    jobs: dict[int, Job] = {}  # Unfinished, or finished less than MinJobAge ago.
    recently_finished: deque[tuple[float, Job]] = field(default_factory=deque)
    arrays: dict[int, Array] = {}
    outcomes: Outcomes = field(default_factory=Outcomes)
    licenses_used: dict[str, int] = {}
    register: Register = field(default_factory=Register)
    meters: dict[Payer, Meter] = {}
    founded_at: int = 0
    outages: list[tuple[int, int, int]] = []  # So many CPUs were down from one time to another.
    next_job_id: int = 1
    undertakings: dict[str, Undertaking] = {}  # Oldest first.
    answers: dict[str, Answer] = {}
    answer_expiry: deque[tuple[float, str]] = field(default_factory=deque)
    outbox: dict[int, tuple[float, MailQueued]] = {}
    next_mail_id: int = 1
    changes: Changes = field(default_factory=Changes)

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def standing(self, job: int, task: int | None = None) -> Standing | None:
        """Of a job, an array or one of its tasks, however old; None if there never was one."""
        array = self.arrays.get(job)
        if task is None:
            return array.standing if array else self.standing_of_record(job)
        holder = array.ids.job_of(task) if array else None
        return None if holder is None else self.standing_of_record(holder)

    def standing_of_record(self, job: int) -> Standing | None:
        return self.jobs[job].standing if job in self.jobs else self.outcomes.get(job)

"""The log's contents: a public format, in JSON. Tags are stored, so never rename one."""

from typing import Any, NamedTuple

from msgspec import Struct

from shoal_config.model import Config, NodeGroup, NodeStatus, Partition, Preemption, Record
from shoal_messages.answers import Answer
from shoal_messages.jobs import (
    JobSpec,
    JobState,
    MailType,
    Reason,
    Share,
    SignalScope,
    Terms,
)
from shoal_messages.policy import Entity
from shoal_messages.steps import StepSpec
from shoal_messages.usage import Exit

FORMAT_VERSION = 1


class Checkpoint(NamedTuple):
    """A place in the log, and the digest of the message there, which covers all before it."""

    position: int = 0
    digest: str = ""


class Host(Record, frozen=True):
    """The machine behind a node, as its agent found it."""

    boot_id: str  # Changes when the machine or its spool has lost what was running.
    name: str
    arch: str
    system: str
    version: str
    booted_at: int
    agent_started_at: int


class Mail(Record, frozen=True):
    to: str
    subject: str
    body: str


class BaseEvent(Struct, kw_only=True, omit_defaults=True, gc=False):
    actor: str = ""  # `user:UID`, `node:NAME`, `scheduler` or `accounting`.
    trace: str = ""  # A W3C traceparent.


class SchedulerStarted(BaseEvent, tag="scheduler.started"):
    host: str
    term: str  # Names this spell in office.


class RequestBegun(BaseEvent, tag="request.begun"):
    """It names too many jobs for one turn. No job starts until it has been answered."""

    request: str
    asked: dict[str, Any]


class RequestAdvanced(BaseEvent, tag="request.advanced"):
    request: str
    below: int  # Only jobs with lower ids remain.
    answer: Answer | None = None  # So far, if that has changed.


class RequestAnswered(BaseEvent, tag="request.answered"):
    """Stored with a request's effects, so that a retry gets this answer and has no effect."""

    request: str
    deadline: float
    answer: Answer


class ClusterConfigured(BaseEvent, tag="cluster.configured"):
    config: Config


class PartitionUpdated(BaseEvent, tag="partition.updated"):
    partition: Partition


class PolicyChanged(BaseEvent, tag="policy.changed"):
    """Each entity that is put replaces any of its name."""

    put: tuple[Entity, ...] = ()
    removed: tuple[Entity, ...] = ()


class NodesRedefined(BaseEvent, tag="nodes.redefined"):
    group: NodeGroup


class NodesRegistered(BaseEvent, tag="nodes.registered"):
    nodes: str
    host: Host


class NodesLost(BaseEvent, tag="nodes.lost"):
    nodes: str


class NodeStatusSet(BaseEvent, tag="nodes.status_set"):
    nodes: str
    status: NodeStatus
    reason: str = ""
    user: str = ""


class JobSubmitted(BaseEvent, tag="job.submitted"):
    job: int
    spec: JobSpec
    terms: tuple[Terms, ...]
    tasks: str = ""  # An array's indexes.
    throttle: int = 0


class ArraySplit(BaseEvent, tag="array.split"):
    """Some of the waiting tasks of `job` become the job `into`; the last ones keep the id."""

    job: int
    tasks: str
    into: int


class ArrayThrottled(BaseEvent, tag="array.throttled"):
    array: int
    throttle: int


class JobUpdated(BaseEvent, tag="job.updated"):
    job: int
    spec: JobSpec
    terms: tuple[Terms, ...]


class JobsHeld(BaseEvent, tag="jobs.held"):
    jobs: list[int]
    by_admin: bool = False


class JobsReleased(BaseEvent, tag="jobs.released"):
    jobs: list[int]


class JobsWaiting(BaseEvent, tag="jobs.waiting"):
    jobs: list[int]
    reason: Reason
    limit: str = ""  # Slurm's code for it.


class DependencyJudged(BaseEvent, tag="job.dependency_judged"):
    job: int
    condition: int  # An index into the job's conditions.
    met: bool


class JobStarted(BaseEvent, tag="job.started"):
    job: int
    partition: str
    minutes: int
    shares: tuple[Share, ...]
    await_prologs: bool = False  # Nothing runs until the nodes have reported being prepared.
    priority: int = 0


class JobPreempted(BaseEvent, tag="job.preempted"):
    """It is to end after its grace, or else is about to be suspended until `by` has gone."""

    job: int
    by: int
    how: Preemption
    grace_s: int = 0


class JobShrunk(BaseEvent, tag="job.shrunk"):
    """It gives up these nodes, which stay held until they have been vacated."""

    job: int
    nodes: str
    failure: str = ""  # What happened to them, if they were lost.


class NodePrepared(BaseEvent, tag="job.node_prepared"):
    job: int
    node: str


class JobsSignalled(BaseEvent, tag="jobs.signalled"):
    jobs: list[int]
    signal: int
    scope: SignalScope


class JobsSuspended(BaseEvent, tag="jobs.suspended"):
    jobs: list[int]


class JobsResumed(BaseEvent, tag="jobs.resumed"):
    jobs: list[int]


class ScriptExited(BaseEvent, tag="job.script_exited"):
    job: int
    exit: Exit
    launched_at: float = 0


class JobsEnding(BaseEvent, tag="jobs.ending"):
    """The outcome is settled. Jobs that hold nodes are COMPLETING until they have vacated them."""

    jobs: list[int]
    outcome: JobState
    reason: Reason = Reason.NONE
    detail: str = ""
    cancelled_by: int | None = None
    ended_at: float = 0  # If the node saw the end first.


class JobsRequeued(BaseEvent, tag="jobs.requeued"):
    """Each gets a new attempt as soon as the present one has vacated its nodes."""

    jobs: list[int]


class NodeVacated(BaseEvent, tag="job.node_vacated"):
    job: int
    node: str


class StepStarted(BaseEvent, tag="step.started"):
    job: int
    step: int
    spec: StepSpec
    shares: tuple[Share, ...]


class StepSignalled(BaseEvent, tag="step.signalled"):
    job: int
    step: int
    signal: int


class StepStopping(BaseEvent, tag="step.stopping"):
    job: int
    step: int
    at_once: bool = False  # KILL, without TERM's period of grace.
    abandoned: bool = False  # Its srun has gone, so its output is not waited for.
    cancelled_by: int | None = None


class StepExited(BaseEvent, tag="step.exited"):
    """Its tasks on this node are gone, and their resources are free for other steps."""

    job: int
    step: int
    node: str
    outcome: JobState
    ended_at: float
    exit: Exit | None = None
    detail: str = ""


class StepVacated(BaseEvent, tag="step.vacated"):
    """The node has handed over the last of the step's output."""

    job: int
    step: int
    node: str


class MailQueued(BaseEvent, tag="mail.queued"):
    id: int
    job: int
    occasion: MailType
    mail: Mail


class MailSettled(BaseEvent, tag="mail.settled"):
    id: int
    error: str = ""  # Why it was given up on.


Event = (
    SchedulerStarted
    | RequestBegun
    | RequestAdvanced
    | RequestAnswered
    | ClusterConfigured
    | PartitionUpdated
    | PolicyChanged
    | NodesRedefined
    | NodesRegistered
    | NodesLost
    | NodeStatusSet
    | JobSubmitted
    | ArraySplit
    | ArrayThrottled
    | JobUpdated
    | JobsHeld
    | JobsReleased
    | JobsWaiting
    | DependencyJudged
    | JobStarted
    | JobPreempted
    | JobShrunk
    | NodePrepared
    | JobsSignalled
    | JobsSuspended
    | JobsResumed
    | ScriptExited
    | JobsEnding
    | JobsRequeued
    | NodeVacated
    | StepStarted
    | StepSignalled
    | StepStopping
    | StepExited
    | StepVacated
    | MailQueued
    | MailSettled
)


class Turn(Struct):
    """One message of the log: events that take effect together."""

    version: int
    previous: str  # The SHA-256 of the message before, in hex.
    at: float
    events: list[Event]

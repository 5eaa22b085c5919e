"""The state, the placement core's copy of it, and the events of the turn in progress."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from shoal_messages import events as e
from shoal_messages.policy import Entity
from shoal_placement import Load, NodeSet
from shoal_scheduler.decisions.holdings import Holdings
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.pacing import JOBS_LISTED_PER_UNIT, PER_NOTICE, Discards
from shoal_scheduler.decisions.quotas import Quotas
from shoal_state import Job, State, evolve
from shoal_syntax import hostlist
from shoal_syntax.tasks import TaskSet

SCHEDULER = "scheduler"
_IDS_PER_EVENT = 50_000  # Keeps any one event well inside a message.


class Books:
    def __init__(self, state: State) -> None:
        self.state = state
        self.now = 0.0
        self.groups: list[list[e.Event]] = []  # Each group is stored whole or not at all.
        self._actor, self._trace = SCHEDULER, ""
        self.epoch = 0  # Changes whenever a job that had no room might have some.
        self.standing_version = 0  # Changes with the nodes that are up, and as reservations begin.
        self.layout_version = 0  # Changes with the configuration and the reservations.
        self.inventory = Inventory(state.config)
        self._discards = Discards()
        self.quotas = Quotas(state, self._discards)
        self.holdings = Holdings(state, self.inventory, self.quotas, self._discards)
        self._available: NodeSet = 0
        self._unchecked: list[Collection[str]] = []  # Nodes that may have come up or gone down.
        self.promised: NodeSet = 0  # To jobs that will preempt by suspension, which no plan shows.
        # Jobs that may be misplaced in the queue: by the policy's change, and by their own.
        self.unreviewed = deque(state.jobs.values())
        self.changed_in_bulk: dict[tuple[int, int], Job] = {}  # By id and attempt.
        self._treats_all_anew = False
        self._reservations = dict(state.register.reservations)
        self._recheck(state.nodes)

    @property
    def load(self) -> Load:
        return self.holdings.load

    @property
    def is_catching_up(self) -> bool:
        """Until it has, nobody knows what is free or who is in front, so nothing may start."""
        policy_is_new = self.quotas.unrevised or self.quotas.treated_anew or self._treats_all_anew
        is_behind = self.unreviewed or self.changed_in_bulk or self.holdings.uncounted
        return bool(policy_is_new or is_behind or self.state.undertakings)

    def _take_stock(self, changed: Sequence[Entity] | None = None) -> None:
        """After a change of policy or configuration. The work on each job is left for later."""
        state, before = self.state, self.inventory
        self.inventory = before.under(state.config)
        self.quotas.revise(changed)
        self.holdings.revise(self.inventory)
        self._treats_all_anew |= self.inventory is not before
        if self.inventory is not before or self._reservations != state.register.reservations:
            self.layout_version += 1
            self._reservations = dict(state.register.reservations)
        if self.inventory.pool is not before.pool:
            self._available, self.promised, self._unchecked = 0, 0, []
            self._recheck(state.nodes)
        self.reconsider()

    def follow_policy(self) -> Iterator[int]:
        """Finds the jobs that a change treats anew. Each step yields its cost."""
        yield from self._discards.free()
        yield from self.quotas.catch_up()
        jobs = self.state.jobs
        while self.quotas.treated_anew:
            cohort = self.quotas.treated_anew.pop()
            self.holdings.recount(cohort)
            self.unreviewed.extend(cohort.jobs.values())
            self._treats_all_anew |= len(self.unreviewed) > 2 * len(jobs)
            yield PER_NOTICE + len(cohort.jobs) // JOBS_LISTED_PER_UNIT
        if self._treats_all_anew:
            self._treats_all_anew, self.unreviewed = False, deque(jobs.values())
            yield len(jobs) // JOBS_LISTED_PER_UNIT

    def reconsider(self) -> None:
        self.epoch, self.standing_version = self.epoch + 1, self.standing_version + 1

    def _recheck(self, names: Collection[str]) -> None:
        self.reconsider()
        self._unchecked.append(names)

    @property
    def available(self) -> NodeSet:
        """It is worked out when needed, since a change to every node has taken all of its turn."""
        while self._unchecked:
            nodes, node_set, names = (
                self.state.nodes,
                self.inventory.node_set,
                self._unchecked.pop(),
            )
            usable = node_set([name for name in names if nodes[name].available])
            others = 0 if names is nodes else self._available & ~node_set(names)
            self._available = others | usable
        return self._available

    def begin(self, actor: str = SCHEDULER, trace: str = "") -> None:
        """Starts a group. Without a trace, an event on one job carries that job's."""
        self._actor, self._trace = actor, trace
        if not self.groups or self.groups[-1]:
            self.groups.append([])

    def emit(self, event: e.Event, about: Job | None = None) -> None:
        event.actor, event.trace = self._actor, self._trace or (about.trace if about else "")
        evolve(self.state, event, self.now)
        self.groups[-1].append(event)
        match event:
            case e.JobStarted():
                self.holdings.claim(self.state.jobs[event.job])
            case e.JobsEnding():
                for job_id in event.jobs:
                    self.holdings.notice(self.state.jobs[job_id])
            case e.NodeVacated():
                self.holdings.release(event.job, [event.node])
                self.epoch += 1
            case e.JobUpdated() | e.JobShrunk() | e.JobPreempted() | e.JobsResumed():
                for job_id in event.jobs if isinstance(event, e.JobsResumed) else [event.job]:
                    self.holdings.reschedule(job_id)
                self.epoch += 1
            case e.NodesRegistered() | e.NodesLost() | e.NodeStatusSet():
                self._recheck(hostlist.expand(event.nodes))
            case e.PolicyChanged():
                self._take_stock((*event.put, *event.removed))
            case e.ClusterConfigured() | e.PartitionUpdated() | e.NodesRedefined():
                self._take_stock()

    def emit_for(self, jobs: list[Job], event_for: Callable[[list[int]], e.Event]) -> None:
        ids = (job.id for job in jobs)
        while batch := list(islice(ids, _IDS_PER_EVENT)):
            self.emit(event_for(batch), jobs[0] if len(jobs) == 1 else None)

    def split_first(self, job: Job) -> Job:
        return self.split(job, TaskSet.of(job.tasks.first)) if job.tasks else job

    def split(self, job: Job, tasks: TaskSet) -> Job:
        """The job that holds just these of `job`'s waiting tasks."""
        assert job.tasks, f"job {job.id} holds no set of tasks"
        takes_all = len(tasks) == len(job.tasks)
        if takes_all and len(tasks) > 1:
            return job
        into = job.id if takes_all else self.state.next_job_id
        self.emit(e.ArraySplit(job.id, str(tasks), into), job)
        return self.state.jobs[into]

"""The state, the placement core's copy of it, and the events of the turn in progress."""

from collections.abc import Callable, Iterable
from itertools import islice

from shoal_messages import events as e
from shoal_placement import NodeSet
from shoal_scheduler.decisions.holdings import Holdings
from shoal_scheduler.decisions.inventory import Inventory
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
        self._take_stock()

    def _take_stock(self) -> None:
        self.inventory = Inventory(self.state.config)
        self.quotas = Quotas(self.state)
        self.holdings = Holdings(self.state, self.inventory, self.quotas)
        self.load = self.holdings.load
        self.available: NodeSet = 0
        self.promised: NodeSet = 0  # To jobs that will preempt by suspension, which no plan shows.
        self._recheck(self.state.nodes)

    def reconsider(self) -> None:
        self.epoch, self.standing_version = self.epoch + 1, self.standing_version + 1

    def _recheck(self, names: Iterable[str]) -> None:
        self.reconsider()
        for name in names:
            bit = 1 << self.inventory.index[name]
            usable = self.state.nodes[name].available
            self.available = self.available | bit if usable else self.available & ~bit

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
            case e.NodeVacated():
                self.holdings.release(event.job, [event.node])
                self.epoch += 1
            case e.JobUpdated() | e.JobPreempted() | e.JobsResumed():
                for job_id in event.jobs if isinstance(event, e.JobsResumed) else [event.job]:
                    self.holdings.reschedule(job_id)
                self.epoch += 1
            case e.NodesRegistered() | e.NodesLost() | e.NodeStatusSet():
                self._recheck(hostlist.expand(event.nodes))
            case (
                e.ClusterConfigured()
                | e.PartitionUpdated()
                | e.NodesRedefined()
                | e.PolicyChanged()
            ):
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

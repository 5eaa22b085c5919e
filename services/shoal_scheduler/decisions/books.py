"""The state, the placement core's copy of it, and the events of the turn in progress."""

from collections.abc import Callable, Iterable
from itertools import islice

from shoal_messages import events as e
from shoal_placement import Load, NodeSet
from shoal_scheduler.decisions.inventory import Inventory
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
        self._take_stock()

    def _take_stock(self) -> None:
        self.inventory = Inventory(self.state.config)
        self.load = Load(self.inventory.pool)
        for node in self.state.nodes.values():
            for share in node.shares.values():
                self.load.claim(self.inventory.to_slice(share))
        self.available: NodeSet = 0
        self._recheck(self.state.nodes)

    def _recheck(self, names: Iterable[str]) -> None:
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
        if isinstance(event, e.NodeVacated):
            share = self.state.nodes[event.node].shares[event.job]
            self.load.release(self.inventory.to_slice(share))
        evolve(self.state, event, self.now)
        self.groups[-1].append(event)
        match event:
            case e.JobStarted():
                for share in event.shares:
                    self.load.claim(self.inventory.to_slice(share))
            case e.NodesRegistered() | e.NodesLost() | e.NodeStatusSet():
                self._recheck(hostlist.expand(event.nodes))
            case e.ClusterConfigured() | e.PartitionUpdated() | e.NodesRedefined():
                self._take_stock()

    def emit_for(self, jobs: list[Job], event_for: Callable[[list[int]], e.Event]) -> None:
        ids = (job.id for job in jobs)
        while batch := list(islice(ids, _IDS_PER_EVENT)):
            self.emit(event_for(batch), jobs[0] if len(jobs) == 1 else None)

    def split(self, job: Job, tasks: TaskSet) -> Job:
        """The job that holds just these of `job`'s waiting tasks."""
        assert job.tasks, f"job {job.id} holds no set of tasks"
        takes_all = len(tasks) == len(job.tasks)
        if takes_all and len(tasks) > 1:
            return job
        into = job.id if takes_all else self.state.next_job_id
        self.emit(e.ArraySplit(job.id, str(tasks), into), job)
        return self.state.jobs[into]

"""Which agent speaks for which nodes, and the orders that each is owed. Never stored."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from shoal_config.model import Config, NodeStatus
from shoal_messages import events as e
from shoal_messages.mentions import of_kinds
from shoal_messages.orders import AttemptKey, Orders, heartbeat_s
from shoal_messages.requests import Progress
from shoal_scheduler.decisions.assignments import affected, assignments, step_assignments
from shoal_state import State

_ASSIGNMENTS_PER_MESSAGE = 16
_MOST_UNACKNOWLEDGED = 200


class _Session(Struct):
    nodes: set[str]
    sent: int = 0
    ended: list[AttemptKey] = []  # Its agent has yet to be told that it may forget these.


class Sessions:
    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self._open: dict[str, _Session] = {}
        self._of_node: dict[str, str] = {}
        self._heard = dict.fromkeys(state.nodes, now)
        self._owed: dict[str, Orders] = {}
        self._refusals: list[tuple[str, Orders]] = []

    def open(self, session: str, nodes: list[str], finished: list[Progress], now: float) -> None:
        for name in nodes:
            if earlier := self._open.get(self._of_node.get(name, "")):
                earlier.nodes.discard(name)
                if not earlier.nodes:
                    del self._open[self._of_node[name]]
            self._of_node[name] = session
        self._open[session] = _Session(set(nodes))
        self.note_progress(session, finished)
        self.note_heartbeat(session, now)
        self._orders_for(session).complete = True

    def close_all(self, now: float) -> None:
        self._open, self._of_node, self._owed = {}, {}, {}
        self._heard = {name: self._heard.get(name, now) for name in self._state.nodes}

    def refuse(self, session: str, diverged: str = "") -> None:
        """An order that is out of turn makes the agent register."""
        self._refusals.append((session, Orders(number=0 if diverged else -1, diverged=diverged)))

    def knows(self, session: str) -> bool:
        return session in self._open

    def note_heartbeat(self, session: str, now: float) -> None:
        """It is answered, so that the agent learns if it has missed orders."""
        self._heard.update(dict.fromkeys(self._open[session].nodes, now))
        self._acknowledge(session)

    def note_progress(self, session: str, progress: list[Progress]) -> None:
        """Ends are mostly acknowledged with a heartbeat, which saves a message for each job."""
        known = self._open[session]
        known.ended += [news.key for news in progress if news.vacated]
        if len(known.ended) >= _MOST_UNACKNOWLEDGED:
            self._acknowledge(session)

    def _acknowledge(self, session: str) -> None:
        self._orders_for(session).forget += self._open[session].ended
        self._open[session].ended = []

    def forgive_silence(self, now: float) -> None:
        self._heard = dict.fromkeys(self._heard, now)

    def silent(self, now: float) -> list[str]:
        """The nodes to give up on. Their agents must register again."""
        timeout_s, nodes = self._state.config.node_timeout_s, self._state.nodes
        overdue = (name for name, at in self._heard.items() if 0 < timeout_s < now - at)
        lost = [name for name in overdue if name in nodes and nodes[name].responding]
        for name in lost:
            self._open.pop(self._of_node.pop(name, ""), None)
        return lost

    def orders(
        self, events: Collection[e.Event], checkpoint: e.Checkpoint
    ) -> Iterator[tuple[str, Orders]]:
        """What to send once the turn's events are stored."""
        state = self._state
        found = affected(state, events)
        for session, orders in self._owed.items():
            if orders.complete and session in self._open:
                for name in self._open[session].nodes & state.nodes.keys():
                    for job_id in state.nodes[name].shares:
                        found.add_all_of(state.jobs[job_id])
        for job in found.jobs.values():
            for assignment in assignments(state, job):
                self._orders_on(assignment.share.node).assignments.append(assignment)
        for (_, step_id), job in found.steps.items():
            for step in step_assignments(job, step_id):
                self._orders_on(step.share.node).steps.append(step)
        yield from self._refusals
        self._refusals = []
        owed, self._owed, pause_s = self._owed, {}, heartbeat_s(state.config)
        for session in owed.keys() & self._open.keys():
            for orders in _in_pieces(owed[session]):
                orders.number, orders.checkpoint = self._open[session].sent, checkpoint
                orders.node_count = len(self._open[session].nodes)
                orders.heartbeat_s = pause_s
                self._open[session].sent += 1
                yield session, orders

    def _orders_on(self, node: str) -> Orders:
        return self._orders_for(self._of_node.get(node, ""))

    def _orders_for(self, session: str) -> Orders:
        if session not in self._owed:
            self._owed[session] = Orders(number=0)
        return self._owed[session]


def concern_all_agents(events: list[e.Event], old: Config) -> bool:
    """Otherwise they are left alone: requests would wait while thousands registered again."""
    configs = (event.config for event in of_kinds(events, e.ClusterConfigured))
    return any(_for_agents(new) != _for_agents(old) for new in configs) or any(
        event.status is NodeStatus.DOWN for event in of_kinds(events, e.NodeStatusSet)
    )


def _for_agents(config: Config) -> object:
    return config.nodes, config.rules, heartbeat_s(config)


def _in_pieces(orders: Orders) -> Iterator[Orders]:
    """Jobs before their steps, and the rest last."""
    size = _ASSIGNMENTS_PER_MESSAGE
    while len(orders.assignments) > size or (orders.assignments and len(orders.steps) > size):
        yield Orders(number=0, assignments=orders.assignments[:size])
        del orders.assignments[:size]
    while len(orders.steps) > size:
        yield Orders(number=0, steps=orders.steps[:size])
        del orders.steps[:size]
    yield orders

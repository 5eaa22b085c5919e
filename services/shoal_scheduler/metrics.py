"""What a scheduler tells Prometheus. The cluster's figures are worked out when it asks."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from operator import attrgetter

from prometheus_client import REGISTRY, Gauge, Histogram
from prometheus_client import Counter as Total
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from shoal_messages.events import Event
from shoal_messages.jobs import UNFINISHED
from shoal_messages.mentions import type_name
from shoal_replica import Replica
from shoal_telemetry.monitor import SECONDS

LEADING = Gauge("shoal_scheduler_leading", "1 for the leader, and 0 for a standby")
COPIES = Gauge("shoal_log_copies", "NATS servers whose copy of the log is current")
_EVENTS = Total("shoal_events", "Events stored", ["type"])
TURNS = Histogram("shoal_turn_seconds", "Deciding and storing a turn", buckets=SECONDS)


@cache
def events_of(kind: type[Event]) -> Total:
    return _EVENTS.labels(type_name(kind))


class _Cluster(Collector):
    replica: Replica | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not self.replica:
            return
        state, position = self.replica.state, self.replica.checkpoint.position
        yield GaugeMetricFamily("shoal_log_position", "How far it has read or written", position)
        jobs = Counter(map(attrgetter("state"), state.jobs.values()))
        yield _by_state(
            "shoal_jobs",
            "Unfinished jobs; an array's waiting tasks count as one",
            {each.lower(): jobs[each] for each in UNFINISHED},
        )
        nodes = dict.fromkeys(("up", "drain", "down", "silent"), 0)
        cpus, groups = {"allocated": 0, "idle": 0}, state.config.groups_by_node
        for name, node in state.nodes.items():
            nodes[node.status if node.responding else "silent"] += 1
            held = sum(share.cpus for share in node.shares.values())
            cpus["allocated"] += held
            cpus["idle"] += max(groups[name].cpus - held, 0) * node.available
        yield _by_state("shoal_nodes", "Nodes", nodes)
        yield _by_state("shoal_cpus", "CPUs", cpus)


def _by_state(name: str, meaning: str, counts: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=["state"])
    for state, count in counts.items():
        family.add_metric([state], count)
    return family


REGISTRY.register(_CLUSTER := _Cluster())


def watch(replica: Replica) -> None:
    _CLUSTER.replica = replica

"""What events do to the cluster itself: its leader, settings, nodes, answers and mail."""

from collections import deque
from itertools import islice

from msgspec.structs import replace

from shoal_config.model import Config, NodeStatus
from shoal_config.reader import only_default
from shoal_messages import events as e
from shoal_messages.jobs import MailType
from shoal_messages.requests import MEMORY_S, PATIENCE_S
from shoal_state.model import Node, State, Undertaking
from shoal_state.rules import Rules, touch_nodes
from shoal_syntax import hostlist

rule = Rules()


@rule
def _took_office(state: State, event: e.SchedulerStarted, at: float) -> None:
    state.leader = event.term
    state.answer_expiry = deque((at + PATIENCE_S + MEMORY_S, each) for each in state.answers)
    for undertaking in islice(state.undertakings.values(), 1):
        undertaking.takeovers += 1


@rule
def _begun(state: State, event: e.RequestBegun, at: float) -> None:
    state.undertakings[event.request] = Undertaking(event)


@rule
def _advanced(state: State, event: e.RequestAdvanced, at: float) -> None:
    undertaking = state.undertakings[event.request]
    undertaking.below, undertaking.takeovers = event.below, 0
    undertaking.answer = event.answer or undertaking.answer


@rule
def _answered(state: State, event: e.RequestAnswered, at: float) -> None:
    state.undertakings.pop(event.request, None)
    state.answers[event.request] = event.answer
    state.answer_expiry.append((event.deadline + MEMORY_S, event.request))


def _configure(state: State, config: Config) -> None:
    state.config = config
    state.changes.config = True


@rule
def _configured(state: State, event: e.ClusterConfigured, at: float) -> None:
    before, nodes = state.loaded.groups_by_node, {}
    for name, group in event.config.groups_by_node.items():
        node = nodes[name] = state.nodes.get(name) or Node()
        if name not in before or before[name].status is not group.status:
            node.status, node.reason = group.status, group.reason
            node.reason_by, node.reason_at = ("root", at) if group.reason else ("", 0)
    state.loaded, state.nodes = event.config, nodes
    state.founded_at = state.founded_at or int(at)
    state.next_job_id = max(state.next_job_id, event.config.first_job_id)
    state.changes.nodes.update(before, nodes)
    _configure(state, event.config)


@rule
def _partition_updated(state: State, event: e.PartitionUpdated, at: float) -> None:
    new = event.partition
    partitions = [new if each.name == new.name else each for each in state.config.partitions]
    updated = only_default(partitions, new.name) if new.default else tuple(partitions)
    _configure(state, replace(state.config, partitions=updated))


@rule
def _policy_changed(state: State, event: e.PolicyChanged, at: float) -> None:
    for entity in event.put:
        state.register.file(entity)
    for entity in event.removed:
        state.register.file(entity, remove=True)
    state.changes.config = True


@rule
def _nodes_redefined(state: State, event: e.NodesRedefined, at: float) -> None:
    _configure(state, replace(state.config, nodes=(*state.config.nodes, event.group)))


@rule
def _nodes_registered(state: State, event: e.NodesRegistered, at: float) -> None:
    for node in touch_nodes(state, hostlist.expand(event.nodes)):
        node.responding, node.host, node.busy_at = True, event.host, node.busy_at or at


@rule
def _nodes_lost(state: State, event: e.NodesLost, at: float) -> None:
    for node in touch_nodes(state, hostlist.expand(event.nodes)):
        node.responding = False


@rule
def _node_status_set(state: State, event: e.NodeStatusSet, at: float) -> None:
    names, groups = hostlist.expand(event.nodes), state.config.groups_by_node
    is_up, now, reason_at = event.status is NodeStatus.UP, int(at), at if event.reason else 0
    for name, node in zip(names, touch_nodes(state, names), strict=True):
        if is_up and node.down_since:
            state.outages.append((groups[name].cpus, node.down_since, now))
        node.down_since = 0 if is_up else node.down_since or now
        node.status, node.reason = event.status, event.reason
        node.reason_by, node.reason_at = event.user, reason_at


@rule
def _mail_queued(state: State, event: e.MailQueued, at: float) -> None:
    state.outbox[event.id] = at, event
    state.next_mail_id = event.id + 1
    job = state.jobs[event.job]
    for_whole_array = job.array_id and MailType.ARRAY_TASKS not in job.spec.mail_types
    about = state.arrays[job.array_id] if for_whole_array else job
    about.mailed = (*about.mailed, event.occasion)


@rule
def _mail_settled(state: State, event: e.MailSettled, at: float) -> None:
    del state.outbox[event.id]

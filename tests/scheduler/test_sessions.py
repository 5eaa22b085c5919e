"""What agents are sent besides their work, and how often they are to speak."""

import pytest
from msgspec.structs import replace

from harness.simulation import SMALL, Simulation, config_from
from shoal_config.model import NodeStatus
from shoal_messages import events as e
from shoal_messages.orders import heartbeat_s
from shoal_messages.requests import Ping, Progress
from shoal_scheduler.decisions.bursts import Burst
from shoal_scheduler.sessions import Sessions, concern_all_agents


def ends(*jobs):
    return [Progress(job, 0, "n1", vacated=True) for job in jobs]


def forgotten(sessions):
    """The jobs, in each message that is owed."""
    return [[key[0] for key in each.forget] for _, each in sessions.orders([], e.Checkpoint())]


def test_ends_are_acknowledged_at_registration_at_heartbeats_and_when_many_have_gathered():
    sessions = Sessions(Simulation().state, now=0)
    sessions.open("agent", ["n1"], ends(1), now=0)
    assert forgotten(sessions) == [[1]]
    sessions.note_progress("agent", [*ends(2), Progress(3, 0, "n1", prepared=True)])
    assert forgotten(sessions) == []
    sessions.note_heartbeat("agent", now=2)
    assert forgotten(sessions) == [[2]]
    sessions.note_progress("agent", ends(*range(10, 300)))
    assert forgotten(sessions) == [[*range(10, 300)]]
    sessions.note_heartbeat("agent", now=4)
    assert forgotten(sessions) == [[]]


@pytest.mark.parametrize(
    ("nodes", "timeout_s", "pause_s"),
    [(2, 300, 10), (2, 8, 2), (10_000, 300, 50), (10_000, 60, 15), (10_000, 0, 50)],
)
def test_heartbeats_slow_down_on_a_large_cluster_but_four_fit_in_the_timeout(
    nodes, timeout_s, pause_s
):
    conf = f"SlurmdTimeout={timeout_s}{SMALL}".replace("[1-2]", f"[1-{nodes}]")
    assert heartbeat_s(config_from(conf)) == pause_s


@pytest.mark.parametrize(
    ("conf", "is_called"),
    [
        (SMALL.replace("1-0", "2-0"), False),
        (SMALL + "PriorityWeightAge=5", False),
        (SMALL.replace("[1-2]", "[1-3]"), True),
        (SMALL + "KillWait=7", True),
        (SMALL + "SlurmdTimeout=8", True),
    ],
)
def test_the_roll_is_called_after_a_reconfiguration_that_concerns_the_agents(conf, is_called):
    change = e.ClusterConfigured(config_from(conf))
    assert concern_all_agents([change], config_from(SMALL)) == is_called


def test_agents_wait_only_within_a_stream_of_batch_submissions():
    burst, batch = Burst(), Simulation().submission()
    of_srun = replace(batch, spec=replace(batch.spec, leased=True))

    def patience_ms(action, at_ms):
        burst.notice(action, at_ms / 1000)
        return round(1000 * burst.patience_s(at_ms / 1000))

    assert [patience_ms(batch, at) for at in (0, 10, 30, 100, 110)] == [0, 30, 30, 0, 30]
    assert burst.patience_s(0.141) == 0
    for other in (Ping(), of_srun):
        assert [patience_ms(each, 200) for each in (other, batch, batch, other)] == [0, 0, 30, 0]


def test_the_roll_is_called_when_a_node_is_set_down():
    drained, down = (e.NodeStatusSet("n1", each) for each in (NodeStatus.DRAIN, NodeStatus.DOWN))
    assert not concern_all_agents([drained], config_from(SMALL))
    assert concern_all_agents([drained, down], config_from(SMALL))

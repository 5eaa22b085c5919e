"""The fair shares by which listings are sorted."""

from types import SimpleNamespace

from harness.simulation import ALICE, BOB, Simulation
from shoal_accounting.recent_shares import RecentShares
from shoal_state.fair_tree import fair_shares


def test_they_follow_policy_and_new_users_at_once_and_usage_soon():
    site = Simulation()
    projector = SimpleNamespace(state=site.state, policy_version=0)
    recent = RecentShares(projector)

    def are_current():
        return recent.at(site.now) == fair_shares(site.state, site.now)

    site.sbatch("-n4", ALICE)
    assert are_current()
    site.sbatch("-H", BOB)
    assert are_current()
    site.administer("add account bio", "add user bob account=bio")
    projector.policy_version += 1
    assert are_current()
    before = recent.at(site.now)
    assert recent.at(site.now + 0.001) is before
    site.advance(1)
    assert are_current()
    assert recent.at(site.now) != before

"""Which waiting jobs' rows accounting writes again when the policy changes."""

from harness.simulation import BOB, Simulation
from shoal_accounting.rows import Footing
from shoal_messages.events import PolicyChanged
from shoal_messages.policy import Association, Member
from shoal_state import evolve


def test_only_a_change_in_who_pays_outdates_a_users_rows():
    site = Simulation()
    hers, his = site.sbatch("-H"), site.sbatch("-H", BOB)
    footing = Footing(site.state)

    def outdated_by(*changes):
        for put, removed in changes:
            evolve(site.state, event := PolicyChanged(put, removed), site.now)
            footing.look_again([event])
        return [job.id for job in footing.take_outdated()]

    in_lab = Association("lab", "alice")
    assert outdated_by(([Association("lab")], [])) == []
    assert outdated_by(([in_lab], [])) == [hers]
    assert outdated_by(([Association("lab", "alice", shares=7)], [])) == []
    assert outdated_by(([Member("bob", "lab")], [])) == [his]
    assert outdated_by(([], [Member("bob", "lab")])) == [his]
    assert outdated_by(([], [in_lab]), ([in_lab], [])) == [hers]

import gzip
import pickle

import pytest

from harness.simulation import Simulation
from shoal_bus.snapshots import Snapshot, worth_keeping
from shoal_messages.events import Checkpoint
from shoal_replica import image
from shoal_scheduler.upkeep import Keeping, garbage

DAY_S = 86400


def test_a_snapshot_holds_the_whole_state_and_what_its_parts_share():
    site = Simulation()
    done, running = site.sbatch(), site.sbatch("-N2")
    site.sbatch(f"-a 1-100%2 -d afterok:{done}")
    site.finish(done)
    site.state.take_changes()
    loaded = image.load(image.dump(site.state))
    assert loaded == site.state
    run = loaded.jobs[running].run
    assert run.shares[0] is run.occupied["n1"] is loaded.nodes["n1"].shares[running]
    assert loaded.recently_finished[0][1] is loaded.jobs[done]


def test_a_snapshot_can_hold_nothing_but_data():
    with pytest.raises(ValueError, match=r"may not hold builtins\.print"):
        image.load(gzip.compress(pickle.dumps(print)))


def test_snapshots_thin_out_with_age():
    kept = []
    for position in range(10, 100_001, 10):
        kept = worth_keeping([*kept, Snapshot(Checkpoint(position, "x"), "build", "", [])])
    ages = [100_000 - each.checkpoint.position for each in kept]
    assert len(ages) < 20
    assert all(any(age <= kept <= 4 * age + 10 for kept in ages) for age in (0, 50, 900, 20_000))
    assert len(worth_keeping([*kept, Snapshot(Checkpoint(100_010, "x"), "newer", "", [])])) == 1


def test_snapshots_of_a_large_state_are_spaced_out():
    wants = Keeping(snapshot_bytes=1000, scripts_s=0).wants_snapshot
    assert wants(log_bytes=1000, elapsed_s=1, jobs=1000)
    assert not wants(log_bytes=999, elapsed_s=DAY_S, jobs=1000)
    assert not wants(log_bytes=10**9, elapsed_s=1, jobs=100_000)
    assert wants(log_bytes=1000, elapsed_s=20, jobs=100_000)


def test_a_finished_job_leaves_memory_and_then_its_script_is_garbage():
    site = Simulation()
    job = site.sbatch("-t 1-0")
    site.advance(DAY_S / 2)
    scripts = garbage(site.state, site.now, DAY_S)
    assert (scripts.stored_before, len(scripts.needed)) == (site.now - DAY_S, 1)
    site.finish(job)
    site.advance(site.state.config.min_job_age_s + 1)
    scripts = garbage(site.state, site.now, DAY_S)
    assert (site.state.jobs, scripts.needed) == ({}, set())

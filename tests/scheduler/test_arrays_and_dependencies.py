import random
import tracemalloc

import pytest
from msgspec.structs import astuple, replace

from harness.simulation import ALICE, BOB, ROOT, Simulation, jobs
from shoal_accounting.trail import turn_row
from shoal_bus.log import Logged
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Error
from shoal_scheduler.decisions.queueing import Queue
from shoal_scheduler.decisions.waiting import Waiting

NEVER = "DependencyNeverSatisfied"


@pytest.fixture
def site():
    return Simulation()


def statuses(site, array, tasks):
    return [site.status(array, task) for task in tasks]


def test_a_million_waiting_tasks_take_no_memory(site):
    tracemalloc.start()
    array = site.sbatch("--array=1-1000000")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000
    assert str(site.job(array).tasks) == "9-1000000"


def test_an_array_at_its_throttle_keeps_no_room_for_its_other_tasks(site):
    site.sbatch("-w n1 -c4"), site.sbatch("-w n2 -c2")
    array = site.sbatch("--array=1-2%1 --hold")
    site.ask(r.UpdateJobs(jobs(f"{array}_2"), {"min_nodes": 2, "cpus_per_task": 4}))
    site.ask(r.Release(jobs(array)))
    assert statuses(site, array, (1, 2)) == ["RUNNING", "JobArrayTaskLimit"]
    assert site.status(site.sbatch("-t 600")) == "RUNNING"


def test_the_throttle_holds_and_can_be_changed(site):
    array = site.sbatch("--array=1-5%2")
    assert statuses(site, array, (2, 3)) == ["RUNNING", "JobArrayTaskLimit"]
    site.finish(array, 1)
    assert statuses(site, array, (3, 4)) == ["RUNNING", "JobArrayTaskLimit"]
    site.ask(r.UpdateJobs(jobs(array), {}, throttle=0))
    assert statuses(site, array, (4, 5)) == ["RUNNING", "RUNNING"]


def test_single_tasks_can_be_held_cancelled_and_requeued(site):
    array = site.sbatch("--array=1-6%1")
    site.ask(r.Hold(jobs(f"{array}_[2-3]")))
    site.ask(r.Cancel(jobs(f"{array}_4")))
    site.finish(array, 1)
    assert statuses(site, array, (2, 4, 5)) == ["JobHeldUser", "CANCELLED", "RUNNING"]
    site.ask(r.Requeue(jobs(f"{array}_1")))
    site.finish(array, 5)
    assert (site.status(array, 1), site.job(array, 1).attempt) == ("RUNNING", 1)


@pytest.mark.parametrize(
    ("kind", "after_success", "after_failure"),
    [
        ("after", "RUNNING", "RUNNING"),
        ("afterany", "RUNNING", "RUNNING"),
        ("afterok", "RUNNING", NEVER),
        ("afternotok", NEVER, "RUNNING"),
    ],
)
def test_dependencies_on_jobs_that_ended_long_ago(site, kind, after_success, after_failure):
    plain, array = site.sbatch(), site.sbatch("--array=1-2")
    site.finish(plain), site.finish(array, 1), site.finish(array, 2, code=1)
    site.advance(400 * 86400)
    site.restart()
    assert not site.state.jobs
    targets = (plain, f"{array}_1", f"{array}_2", array)
    followers = [site.sbatch(f"-d {kind}:{target}") for target in targets]
    assert list(map(site.status, followers)) == [after_success] * 2 + [after_failure] * 2


def test_delays_count_from_the_start_or_from_the_end(site):
    target = site.sbatch()
    after, after_end = site.sbatch(f"-d after:{target}+5"), site.sbatch(f"-d after:{target}:+5")
    site.advance(100)
    site.finish(target)
    site.advance(199)
    assert site.status(after) == "Dependency"
    site.advance(1)
    assert list(map(site.status, (after, after_end))) == ["RUNNING", "Dependency"]
    site.advance(100)
    assert site.status(after_end) == "RUNNING"


def test_a_dependency_on_an_array_waits_for_every_task(site):
    array = site.sbatch("--array=1-2")
    follower = site.sbatch(f"-d afterok:{array}")
    site.finish(array, 2)
    assert site.status(follower) == "Dependency"
    site.finish(array, 1)
    assert site.status(follower) == "RUNNING"


def test_aftercorr_follows_task_by_task(site):
    first = site.sbatch("--array=1-4")
    site.finish(first, 1)
    second = site.sbatch(f"--array=1-4 -d aftercorr:{first}")
    site.finish(first, 3), site.finish(first, 2, code=1)
    assert statuses(site, second, (1, 2, 3, 4)) == ["RUNNING", NEVER, "RUNNING", "Dependency"]
    site.restart()
    site.finish(first, 4)
    assert site.status(second, 4) == "RUNNING"


def test_a_requeued_job_has_not_ended(site):
    target = site.sbatch()
    follower = site.sbatch(f"-d afterany:{target}")
    site.ask(r.Requeue(jobs(target)))
    site.finish(target, code=255)
    assert list(map(site.status, (target, follower))) == ["RUNNING", "Dependency"]


def test_singletons_run_one_at_a_time_for_each_user(site):
    ids = [site.sbatch("-J x -d singleton") for _ in range(3)]
    assert site.status(site.sbatch("-J x -d singleton", BOB)) == "RUNNING"
    site.finish(ids[0])
    assert list(map(site.status, ids)) == ["COMPLETED", "RUNNING", "Dependency"]


def test_a_singleton_waits_for_a_namesake_that_is_not_one(site):
    before = site.sbatch("-J x")
    assert site.status(site.sbatch("-J other -d singleton")) == "RUNNING"
    since = site.sbatch("-J y")
    waiters = [site.sbatch(f"-J {name} -d singleton") for name in "xy"]
    assert list(map(site.status, waiters)) == ["Dependency", "Dependency"]
    site.finish(since)
    assert list(map(site.status, waiters)) == ["Dependency", "RUNNING"]
    site.finish(before)
    assert list(map(site.status, waiters)) == ["RUNNING", "RUNNING"]


def test_a_circle_of_dependencies_is_refused(site):
    first = site.sbatch("-H")
    second = site.sbatch(f"-d afterok:{first}")
    change = {"dependency": {"conditions": [{"kind": "afterok", "job": second}]}}
    assert site.ask(r.UpdateJobs(jobs(first), change)).refusals[0].error is Error.DEPENDENCY_CYCLE


def test_a_long_chain_of_doomed_jobs_is_cancelled(site):
    ids = [site.sbatch()]
    for _ in range(1200):
        ids.append(site.sbatch(f"-d afterok:{ids[-1]} --kill-on-invalid-dep=yes"))
    site.finish(ids[0], code=1)
    assert site.status(ids[-1]) == "CANCELLED"


def test_an_array_cannot_be_cut_into_too_many_pieces(site):
    array = site.sbatch("-H --array=0-999999")
    assert site.ask(r.Cancel(jobs(f"{array}_[0-999999:3]"))).refusals[0].error is Error.ARRAY
    assert len(site.job(array).tasks) == 1_000_000


def test_a_throttle_is_indexed_after_the_job_with_the_arrays_id_has_been_forgotten():
    site = Simulation()
    array = site.sbatch("-a 1-2")
    site.finish(array, task=2)
    site.advance(site.config.min_job_age_s + 1)
    assert array not in site.state.jobs
    site.ask(r.UpdateJobs(jobs(array), {}, throttle=1), ROOT)
    turn = e.Turn(e.FORMAT_VERSION, "", site.now, site.events(e.ArrayThrottled))
    _, _, topics = turn_row(site.state, Logged(e.Checkpoint(), turn, 0))
    assert {f"job:{array}", f"user:{ALICE.uid}", "type:array.throttled"} < set(topics)


def test_cancelling_a_job_that_was_being_requeued_meets_after_at_once(site):
    target = site.sbatch()
    site.ask(r.Requeue(jobs(target)))
    follower = site.sbatch(f"-d after:{target}")
    assert site.status(follower) == "Dependency"
    site.ask(r.Cancel(jobs(target)))
    assert site.status(follower) == "RUNNING"


@pytest.mark.parametrize("seed", range(8))
def test_sparing_an_array_its_review_changes_no_decision_at_the_usual_pace(seed, monkeypatch):
    def history():
        rng, site, seen = random.Random(seed), Simulation(), []
        site.administer("add account lab", "add user alice account=lab maxjobs=5")
        for _ in range(30):
            tasks = rng.choice(["1-9", "2-30:7", "1,5-8", "1-6%2"])
            shape = f"-c {rng.randint(1, 4)} -t {rng.randint(1, 50)} --nice={rng.randint(0, 2)}"
            array = site.sbatch(f"--array {tasks} {shape}", rng.choice([ALICE, BOB]))
            if rng.random() < 0.3:  # Its tasks are then held by two jobs.
                site.ask(r.Hold(jobs(f"{array}_[2-5]")), ROOT)
                site.ask(r.Release(jobs(array)), ROOT)
            site.advance(rng.randint(1, 90))
            running = [job for job in site.state.jobs.values() if job.run and not job.ending]
            site.finish_together(rng.sample(running, (len(running) + 1) // 2))
            seen.append(site.plan())
        return site.log, seen

    def checked(queue, job, former, drop=Queue.drop_first_task):
        rest = drop(queue, job, former)
        afresh = replace(queue.entry_for(job, job.terms[0]), bookings=rest.bookings)
        assert astuple(rest) == astuple(afresh)
        return rest

    monkeypatch.setattr(Queue, "drop_first_task", checked)
    spared = history()
    monkeypatch.setattr(Waiting, "_move_up", lambda *_: None)
    assert history() == spared

import pytest

from harness.simulation import BOB, ROOT, SMALL, Simulation, config_from, host, jobs
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Error
from shoal_messages.usage import Exit
from shoal_scheduler.decisions.assignments import assignments


@pytest.fixture
def site():
    return Simulation()


def test_a_blocked_job_holds_only_the_nodes_that_it_could_use(site):
    first = site.sbatch("-w n1 -n3")
    blocked, behind = site.sbatch("-w n1 -c4"), site.sbatch("-w n1 -t 120")
    elsewhere = site.sbatch("-t 120")
    assert list(map(site.status, (blocked, behind))) == ["Resources", "Priority"]
    assert site.nodes(elsewhere) == "n2"
    site.finish(first)
    assert list(map(site.status, (blocked, behind))) == ["RUNNING", "Resources"]


def test_a_nice_job_goes_last(site):
    running = site.sbatch("-n8")
    nice, plain = site.sbatch("-n8 --nice"), site.sbatch("-n8")
    site.finish(running)
    assert list(map(site.status, (nice, plain))) == ["Resources", "RUNNING"]


def test_an_ending_job_keeps_its_nodes_until_each_is_vacated(site):
    wide, waiting = site.sbatch("-n8"), site.sbatch("-n4 -w n2")
    site.ask(r.Cancel(jobs(wide)))
    site.report(site.job(wide), "n1", ended_at=site.now, exit=Exit(signal=15), vacated=True)
    assert list(map(site.status, (wide, waiting))) == ["COMPLETING", "Resources"]
    site.report(site.job(wide), "n2", vacated=True)
    assert list(map(site.status, (wide, waiting))) == ["CANCELLED", "RUNNING"]


def test_begin_and_deadline_are_kept_through_a_restart(site):
    later, doomed = site.sbatch("--begin=100"), site.sbatch("-H -t 1 --deadline=200")
    site.restart()
    site.advance(99)
    assert site.status(later) == "BeginTime"
    site.advance(1)
    assert list(map(site.status, (later, doomed))) == ["RUNNING", "JobHeldUser"]
    site.advance(41)
    assert site.status(doomed) == "DEADLINE"


def test_a_job_without_licences_does_not_hold_up_others():
    site = Simulation(f"Licenses=cad:1\n{SMALL}")
    holder, waiting, other = site.sbatch("-L cad"), site.sbatch("-L cad"), site.sbatch()
    assert list(map(site.status, (waiting, other))) == ["Licenses", "RUNNING"]
    site.finish(holder)
    assert site.status(waiting) == "RUNNING"


def test_a_request_takes_effect_once_even_across_a_restart(site):
    request = site.request(site.submission())
    first = site.turn(lambda: site.scheduler.decide(request))
    site.restart()
    site.advance(60)
    assert site.turn(lambda: site.scheduler.decide(request)) == first
    assert len(site.events(e.JobSubmitted)) == 1


def test_a_late_request_is_refused(site):
    request = site.request(site.submission())
    site.advance(r.PATIENCE_S + 1)
    assert site.turn(lambda: site.scheduler.decide(request)).refusals[0].error is Error.EXPIRED
    assert not site.state.jobs


def test_an_idle_cluster_logs_nothing(site):
    site.sbatch("-n8"), site.sbatch()
    before = len(site.events(e.BaseEvent))
    site.advance(86400)
    site.turn(lambda: site.scheduler.register(["n1", "n2"], host()))
    assert len(site.events(e.BaseEvent)) == before


def test_a_restarted_machine_loses_its_jobs(site):
    again, once = site.sbatch("-w n1"), site.sbatch("-w n1 --no-requeue")
    site.turn(lambda: site.scheduler.register(["n1"], host("second")))
    assert (site.status(again), site.job(again).attempt) == ("RUNNING", 1)
    assert site.status(once) == "NODE_FAIL"


def test_a_silent_node_goes_down_until_it_returns(site):
    job = site.sbatch("-w n1")
    first_attempt = site.job(job)
    site.turn(lambda: site.scheduler.lose(["n1"]))
    assert site.status(job) == "ReqNodeNotAvail"
    site.turn(lambda: site.scheduler.register(["n1"], host()))
    site.report(first_attempt, "n1", ended_at=site.now, exit=Exit(1), vacated=True)
    assert site.status(job) == "RUNNING"


def test_cancelling_a_job_that_is_being_requeued_ends_it(site):
    job = site.sbatch()
    site.ask(r.Requeue(jobs(job)))
    site.ask(r.Cancel(jobs(job)))
    site.finish(job)
    assert site.status(job) == "CANCELLED"


def test_filters_reach_only_the_callers_jobs(site):
    mine, theirs = site.sbatch("-H -J x"), site.sbatch("-H -J x", BOB)
    assert not site.ask(r.Cancel(r.Selection(names=("x",)))).refusals
    assert list(map(site.status, (mine, theirs))) == ["CANCELLED", "JobHeldUser"]


def test_a_user_cannot_undo_an_administrators_hold(site):
    job = site.sbatch("--begin=100")
    site.ask(r.Hold(jobs(job)), ROOT)
    site.ask(r.Hold(jobs(job)))
    assert site.ask(r.Release(jobs(job))).refusals[0].error is Error.ACCESS_DENIED


def test_removing_a_node_and_a_partition_strands_no_job(site):
    running, named = site.sbatch("-w n2"), site.sbatch("-w n1 --begin=10")
    site.config = config_from("NodeName=n1 RealMemory=4000\nPartitionName=other Nodes=n1")
    assert not site.ask(r.Reconfigure(), ROOT).refusals
    site.advance(10)
    assert list(map(site.status, (running, named))) == ["PartitionConfig"] * 2
    site.ask(r.UpdateJobs(jobs(named), {"partitions": ["other"]}))
    assert site.status(named) == "RUNNING"


def test_an_update_does_not_move_the_licences_of_an_attempt_that_is_ending():
    site = Simulation(f"Licenses=cad:2\n{SMALL}")
    job = site.sbatch("-L cad:2")
    site.ask(r.Requeue(jobs(job), hold=True))
    site.ask(r.UpdateJobs(jobs(job), {"licenses": []}))
    site.finish(job)
    assert site.state.licenses_used == {"cad": 0}


def test_a_job_keeps_its_time_limit_in_another_partition():
    site = Simulation(f"{SMALL}PartitionName=long Nodes=n1 DefaultTime=7-0")
    job = site.sbatch("-H")
    site.ask(r.UpdateJobs(jobs(job), {"partitions": ["long"], "cpus": 2}))
    [terms] = site.job(job).terms
    assert (terms.partition, terms.minutes, terms.size.cpus) == ("long", 60, 2)


def test_a_job_that_counts_no_tasks_has_a_slot_for_each_cpu(site):
    [first, _] = assignments(site.state, site.job(site.sbatch("-N2 -c2 --exclusive")))
    assert first.tasks_per_node == "2(x2)"

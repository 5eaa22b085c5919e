import pytest
from msgspec.structs import replace

from harness.simulation import ALICE, BOB, ROOT, Simulation, jobs
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Error
from shoal_messages.jobs import JobState
from shoal_messages.steps import StepSpec
from shoal_messages.usage import Exit
from shoal_scheduler.decisions.assignments import assignments

SITE = """
DefMemPerCPU=100 PriorityDecayHalfLife=0
NodeName=n[1-3] CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES DefaultTime=60
"""


@pytest.fixture
def site():
    site = Simulation(SITE)
    yield site
    assert site.replayed() == site.state


def update(site, job, caller=ALICE, count=0, **changes):
    changes |= {"min_nodes": count, "max_nodes": count} if count else {}
    return [each.error for each in site.ask(r.UpdateJobs(jobs(job), changes), caller).refusals]


def srun(site, job, options="", **flags):
    resources = site.submission(options).spec.resources
    spec = StepSpec("step", str(len(site.log)), "/", resources, **flags)
    return site.ask(r.StartStep(job, spec))


def salloc(site, options):
    action = site.submission(options)
    return site.ask(replace(action, spec=replace(action.spec, payload=None))).job


def stopped_nodes(site, job):
    return [each.share.node for each in assignments(site.state, site.job(job)) if each.control.stop]


def test_a_node_that_is_given_up_is_held_until_it_is_vacated(site):
    job, waiting = site.sbatch("-N3 --exclusive"), site.sbatch()
    assert not update(site, job, count=2)
    site.restart()
    assert (site.nodes(job), stopped_nodes(site, job)) == ("n[1-2]", ["n3"])
    assert site.status(waiting) == "Resources"
    site.report(site.job(job), "n3", ended_at=site.now, fault=r.Fault.LOST, vacated=True)
    assert (site.status(job), site.nodes(waiting)) == ("RUNNING", "n3")
    site.finish(job)
    assert site.status(job) == "COMPLETED"


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"count": 3}, Error.NOT_SUPPORTED),
        ({"min_nodes": 1, "max_nodes": 2}, Error.NOT_PENDING),
        ({"min_nodes": 0}, Error.NODE_COUNT),
        ({"nodelist": "n2"}, Error.NODE_NAME),
        ({"nodelist": "n1,n3"}, Error.NODE_NAME),
        ({"nodelist": ""}, Error.NODE_NAME),
        ({"count": 1, "minutes": 100}, Error.ACCESS_DENIED),
        ({"count": 1, "caller": BOB}, Error.USER_ID),
        ({"count": 2}, None),
    ],
)
def test_these_updates_take_no_node_away(site, changes, error):
    job = site.sbatch("-N2")
    assert update(site, job, **changes) == ([error] if error else [])
    assert not site.events(e.JobShrunk)


def test_another_attempt_has_the_size_that_was_asked_for(site):
    job = site.sbatch("-N3")
    update(site, job, count=1)
    site.ask(r.Requeue(jobs(job)))
    site.finish(job)
    assert site.nodes(job) == "n[1-3]"


def test_usage_and_limits_follow_the_size(site):
    site.administer("add account lab", "add user alice account=lab grptres=cpu=3")
    job, waiting = site.sbatch("-N3"), site.sbatch()
    site.advance(100)
    assert site.status(waiting) == "AssocGrpCpuLimit"
    update(site, job, count=2)
    assert site.status(waiting) == "RUNNING"
    site.finish(waiting)
    site.advance(10)
    site.ask(r.Suspend(jobs(job)), ROOT)
    site.advance(50)
    update(site, job, count=1)
    site.advance(20)
    site.ask(r.Resume(jobs(job)), ROOT)
    site.advance(1)
    run = site.job(job).run
    assert site.state.meters["lab", "alice"].read(site.now, site.config)[0] == 300 + 20 + 1
    assert ([stint.paused_s for stint in run.stints], run.paused_s) == ([0, 50], 70)


def test_a_job_need_not_wait_for_the_prolog_of_a_node_that_it_has_given_up():
    site = Simulation(f"{SITE}Prolog=/bin/true\n")
    job = site.sbatch("-N2")
    update(site, job, count=1)
    assert [each.runs_script for each in assignments(site.state, site.job(job))] == [True, False]


def test_steps_go_on_without_the_nodes_given_up_and_new_ones_avoid_them(site):
    job = salloc(site, "-N3 --exclusive")
    srun(site, job, "-N3 -c1 -n3"), srun(site, job, overlap=True, kill_on_bad_exit=True)
    assert not update(site, job, nodelist="n[2-3]")
    site.report(site.job(job), "n1", step=0, fault=r.Fault.STOPPED, exit=Exit(0, 9))
    assert [step.stopping for step in site.job(job).run.steps.values()] == [False, True]
    assert srun(site, job, "-w n1").refusals[0].error is Error.NODE_CONFIG
    assert srun(site, job, "-x n1", overlap=True).layout.nodelist == "n[2-3]"


def test_a_step_starts_beside_one_that_is_still_on_a_node_given_up(site):
    job = site.sbatch("-N2 --exclusive")
    srun(site, job, "-c1 -n2")
    update(site, job, count=1)
    assert srun(site, job, "-c1 -n1").layout.nodelist == "n1"


def test_the_failure_of_a_node_given_up_is_nothing_to_the_job(site):
    job = site.sbatch("-N2")
    update(site, job, count=1)
    site.turn(lambda: site.scheduler.lose(["n2"]))
    assert (site.status(job), list(site.job(job).run.occupied)) == ("RUNNING", ["n1"])


@pytest.mark.parametrize(
    ("submit", "options", "lost", "left"),
    [
        (Simulation.sbatch, "-k", "n2 n3", "n1"),
        (Simulation.sbatch, "-k", "n2 n1", None),
        (Simulation.sbatch, "--no-kill=off", "n2", None),
        (salloc, "-k", "n1", "n[2-3]"),
        (salloc, "-k", "n1 n2 n3", None),
    ],
)
def test_no_kill_spares_a_job_that_keeps_a_node_and_its_script(site, submit, options, lost, left):
    job = submit(site, f"-N3 --no-requeue {options}")
    site.turn(lambda: site.scheduler.lose(lost.split()))
    outcomes = [event.outcome for event in site.events(e.JobsEnding)]
    assert (site.nodes(job), outcomes) == ((left, []) if left else ("n[1-3]", [JobState.NODE_FAIL]))


def test_only_a_step_with_no_kill_outlives_a_node_and_its_srun_is_told(site):
    job = site.sbatch("-N3 -k")
    for options, no_kill in (("", False), ("", True), ("-w n3", False)):
        srun(site, job, options, overlap=True, no_kill=no_kill)
    site.turn(lambda: site.scheduler.lose(["n2"]))
    assert [step.stopping for step in site.job(job).run.steps.values()] == [True, False, False]
    assert [site.ask(r.Renew(job, step)).departed for step in range(3)] == [(1,), (1,), ()]

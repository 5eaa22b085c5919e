import pytest
from msgspec.structs import replace

from harness.simulation import BOB, SMALL, Simulation
from shoal_messages import requests as r
from shoal_messages.answers import Error, Layout
from shoal_messages.steps import LEASE_S, StepSpec
from shoal_messages.usage import Exit
from shoal_syntax.layout import cpus_of_task, parse_cpu_bind, ranks_by_node


@pytest.fixture
def site():
    return Simulation()


def srun(site, job, options="", **flags):
    resources = site.submission(options).spec.resources
    return site.ask(r.StartStep(job, StepSpec("step", str(len(site.log)), "/", resources, **flags)))


def shares(site, answer):
    step = site.job(answer.job).run.steps[answer.layout.step]
    return " ".join(f"{share.node}:{share.tasks}:{share.cpus}" for share in step.shares)


def salloc(site, options=""):
    action = site.submission(options)
    return site.ask(replace(action, spec=replace(action.spec, payload=None, leased=True))).job


@pytest.mark.parametrize(
    ("job", "step", "layout"),
    [
        ("-N2 -n5", "", "n1:4:4 n2:1:1"),
        ("-N2 --exclusive", "", "n1:1:4 n2:1:4"),
        ("-N2 --ntasks-per-node=2 -c2", "-N1", "n1:2:4"),
        ("-N2 --ntasks-per-node=4", "-n1", "n1:1:4"),
        ("-N2 --ntasks-per-node=4", "-n3 -c2", "n1:2:4 n2:1:2"),
        ("-N2 --ntasks-per-node=4", "-n2 -x n1", "n2:2:4"),
        ("-N2 --ntasks-per-node=4", "-n6 -m plane=2", "n1:4:4 n2:2:4"),
        ("-N2 --ntasks-per-node=4", "-n6 -c1 -m plane=3", "n1:3:3 n2:3:3"),
        ("-N2 --ntasks-per-node=4", "-n5 -c1 -m plane=4", "n1:4:4 n2:1:1"),
        ("-N2 -n5", "-n8 -O", "n1:6:1 n2:2:1"),
    ],
)
def test_a_step_takes_from_its_job_what_it_does_not_say(site, job, step, layout):
    assert shares(site, srun(site, site.sbatch(job), step)) == layout


@pytest.mark.parametrize("must_wait", [False, True])
def test_a_first_step_starts_with_its_job_or_else_when_asked_for_and_only_once(site, must_wait):
    in_the_way = must_wait and site.sbatch("-N2 --exclusive")
    step, action = StepSpec("step", "channel", "/", whole_job=True), site.submission("-N2")
    action = replace(action, spec=replace(action.spec, payload=None, leased=True), first_step=step)
    request = site.request(action)
    for _ in "sent", "sent again":
        answer, _ = site.one_turn(lambda: site.scheduler.decide(request))
        layout = site.scheduler.completed(answer).layout
        assert layout == (None if must_wait else Layout(0, "n[1-2]"))
    if in_the_way:
        site.finish(in_the_way)
    site.now += 3600  # Its answers are forgotten.
    site.restart()
    again = replace(site.request(r.StartStep(answer.job, step)), id=step.request_id)
    assert site.turn(lambda: site.scheduler.decide(again)).layout == Layout(0, "n[1-2]")
    assert site.job(answer.job).run.steps_started == 1


def test_jobs_and_steps_share_out_any_countable_resource():
    site = Simulation(
        "GresTypes=fpga DefMemPerCPU=1\nNodeName=n1 CPUs=8 RealMemory=100 Gres=fpga:3\n"
        "PartitionName=main Nodes=ALL Default=YES\n"
    )
    first, second = (site.sbatch("-n4 --gres=fpga:2") for _ in range(2))
    assert (site.status(first), site.status(second)) == ("RUNNING", "Resources")
    steps = [srun(site, first, "-n1 --gres=fpga:1", exact=True) for _ in range(3)]
    assert [bool(step.layout) for step in steps] == [True, True, False]


def test_steps_share_out_cpus_unless_they_overlap(site):
    job = site.sbatch("-N1 -n2")
    first, _, third = (srun(site, job, "-n1", exact=True) for _ in range(3))
    assert (third.layout, third.busy) == (None, 0)
    assert srun(site, job, "-n2", overlap=True).layout
    site.report(site.job(job), "n1", step=first.layout.step, exit=Exit(), ended_at=site.now)
    assert srun(site, job, "-n1", exact=True).layout
    assert site.replayed() == site.state


@pytest.mark.parametrize("kind", ["exact", "overlap"])
def test_steps_that_run_together_go_to_the_least_busy_nodes(site, kind):
    job = site.sbatch("-N2 --ntasks-per-node=4")
    layouts = [shares(site, srun(site, job, "-n1 -c1", **{kind: True})) for _ in range(3)]
    assert layouts == ["n1:1:1", "n2:1:1", "n1:1:1"]
    assert shares(site, srun(site, job, "-n1 -c1", relative=0, **{kind: True})) == "n1:1:1"
    assert shares(site, srun(site, job, "-n2 -c1", **{kind: True})) == "n1:1:1 n2:1:1"


def test_steps_that_ask_for_gpus_get_their_jobs_cpus_for_each():
    site = Simulation(SMALL.replace("CPUs=4", "CPUs=4 Gres=gpu:2"))
    job = site.sbatch("-N1 -G2 --cpus-per-gpu=2")
    assert [shares(site, srun(site, job, "-n1 -G1")) for _ in range(2)] == ["n1:1:2"] * 2


def test_an_allocation_that_is_given_back_in_its_grace_time_was_preempted():
    site = Simulation(
        f"{SMALL.rstrip()} GraceTime=30\nPartitionName=urgent Nodes=ALL PriorityTier=2\n"
        "PreemptType=preempt/partition_prio PreemptMode=CANCEL"
    )
    job = salloc(site, "-N2 -c4")
    site.sbatch("-p urgent -t 5", BOB)
    site.ask(r.Relinquish(job, Exit(signal=15)))
    assert site.job(job).ending.outcome == "PREEMPTED"


def test_a_step_that_can_never_fit_is_refused(site):
    job = site.sbatch("-n2")
    errors = [
        srun(site, job, options).refusals[0].error
        for options in ("-n3", "-w n2", "-G1", "--mem=1G")
    ]
    assert errors == [Error.CPU_COUNT, Error.NODE_CONFIG, Error.GRES, Error.MEMORY]


def test_what_is_not_renewed_is_ended(site):
    kept, dropped, script = salloc(site), salloc(site), site.sbatch()
    step = srun(site, script).layout.step
    site.advance(LEASE_S - 1)
    site.ask(r.Renew(kept))
    assert site.ask(r.Renew(dropped), BOB).over
    site.advance(1)
    assert list(map(site.status, (kept, dropped, script))) == ["RUNNING", "COMPLETING", "RUNNING"]
    assert site.job(script).run.steps[step].abandoned


def test_time_without_a_scheduler_does_not_count_against_a_lease(site):
    job = salloc(site)
    site.now += 10 * LEASE_S
    site.restart()
    site.advance(LEASE_S - 1)
    assert site.status(job) == "RUNNING"


def test_ranks_and_cpus():
    assert ranks_by_node([3, 1], "cyclic") == [[0, 2, 3], [1]]
    assert ranks_by_node([3, 2], "block:cyclic") == [[0, 1, 2], [3, 4]]
    bind = {text: parse_cpu_bind(text) for text in ("q", "v,cores", "map_cpu:5,9", "mask_cpu:0x30")}
    assert [list(cpus_of_task(each, [4, 5, 6, 7], 0, 2)) for each in bind.values()] == [
        [4, 5, 6, 7],
        [4, 5],
        [5],
        [4, 5],
    ]


@pytest.mark.parametrize(("failed", "status"), [("n1", "PENDING"), ("n2", "NODE_FAIL")])
def test_a_script_that_may_have_begun_is_not_run_again_against_its_wish(site, failed, status):
    job = site.sbatch("-N2 --no-requeue")
    attempt = site.job(job)
    site.report(attempt, failed, fault=r.Fault.NODE, detail="full", ended_at=site.now, vacated=True)
    site.report(attempt, "n2" if failed == "n1" else "n1", vacated=True)
    assert site.job(job).state == status

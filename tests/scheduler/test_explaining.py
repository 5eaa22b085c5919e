import random
import re
import shlex

import pytest

from harness.simulation import ALICE, BOB, EPOCH, ROOT, SMALL, Simulation, config_from, jobs
from shoal_config.model import Per
from shoal_messages import requests as r
from shoal_syntax.durations import parse_limit
from shoal_syntax.quantities import parse_megabytes

CHANGES = {
    "TimeLimit": lambda text: {"minutes": parse_limit(text)},
    "NumNodes": lambda text: {"min_nodes": int(text), "max_nodes": int(text)},
    "NumTasks": lambda text: {"tasks": int(text)},
    "CPUsPerTask": lambda text: {"cpus_per_task": int(text)},
    "MinMemoryNode": lambda text: {"memory": {"mb": parse_megabytes(text), "per": Per.NODE}},
    "MinMemoryCPU": lambda text: {"memory": {"mb": parse_megabytes(text), "per": Per.CPU}},
}


def advice(site, job, tasks=""):
    return re.findall(r"scontrol update JobId=(.*)", "\n".join(site.why(job, tasks)))


def follow(site, command, caller=ALICE):
    label, *settings = shlex.split(command)
    changes = {}
    for key, value in (each.split("=") for each in settings):
        changes |= CHANGES[key](value)
    assert not site.ask(r.UpdateJobs(jobs(label), changes), caller).refusals


def limited_after_submission(options, limits):
    site = Simulation()
    site.administer("add account lab", "add user alice account=lab")
    job = site.sbatch(f"-H {options}")
    site.administer(f"modify user alice {limits}")
    site.ask(r.Release(jobs(job)))
    return site, job


@pytest.mark.parametrize(
    ("options", "limits", "shown", "settings"),
    [
        ("-t 60", "maxwall=30", "MaxWall=00:30:00", "TimeLimit=30:00"),
        ("-c4", "maxtres=cpu=2", "MaxTRES=cpu=2", "CPUsPerTask=2"),
        ("-n7", "grptres=cpu=5", "GrpTRES=cpu=5", "NumTasks=5"),
        ("-N2", "maxtres=node=1", "MaxTRES=node=1", "NumNodes=1"),
        ("--mem=2G", "maxtres=mem=1G", "MaxTRES=mem=1G", "MinMemoryNode=1G"),
        ("-t 60", "grptresmins=cpu=20", "GrpTRESMins=cpu=20", "TimeLimit=20:00"),
        ("-c4", "maxwall=9 maxtres=cpu=3", "MaxWall=00:09:00", "TimeLimit=9:00 CPUsPerTask=3"),
    ],
)
def test_a_job_that_alone_passes_a_limit_is_told_so_and_what_would_start_it(
    options, limits, shown, settings
):
    site, job = limited_after_submission(options, limits)
    first, second, *_ = site.why(job)
    assert first == f"It would pass a limit even alone: user alice in account lab has {shown}."
    assert second.startswith("It can never start")
    assert advice(site, job) == [f"{job} {settings}"]
    follow(site, f"{job} {settings}")
    assert site.status(job) == "RUNNING"


def test_advice_keeps_to_what_other_jobs_leave_of_a_limit():
    site, _ = limited_after_submission("-c4", "grptres=cpu=6")
    job = site.sbatch("-c4")
    assert site.why(job)[0].endswith("GrpTRES=cpu=6, of which 4 is taken.")
    assert advice(site, job) == [f"{job} CPUsPerTask=2"]
    follow(site, *advice(site, job))
    assert site.status(job) == "RUNNING"


@pytest.mark.parametrize(("limits", "others"), [("maxjobs=1", ""), ("maxwall=30", "-n8 -t 9")])
def test_there_is_no_advice_where_the_job_would_still_wait(limits, others):
    site = Simulation()
    site.administer("add account lab", "add user alice account=lab")
    site.sbatch(others)
    job = site.sbatch("-H -c2")
    site.administer(f"modify user alice {limits}")
    site.ask(r.Release(jobs(job)))
    assert not [line for line in site.why(job) if line.startswith("With")]


@pytest.mark.parametrize(
    ("limit", "options", "shown", "settings"),
    [
        ("MaxTime=30", "-t 60", "asked for 1:00:00; small allows 30:00", "TimeLimit=30:00"),
        ("MaxNodes=1", "-N2", "a job in small may have 1 to 1 nodes", "NumNodes=1"),
        ("MinNodes=2", "-N1", "a job in small may have 2 to any number of nodes", "NumNodes=2"),
    ],
)
def test_a_partitions_limit_is_given_with_what_would_start_the_job(limit, options, shown, settings):
    site = Simulation(f"{SMALL}EnforcePartLimits=NO\nPartitionName=small Nodes=ALL {limit}")
    job = site.sbatch(f"-p small {options}")
    assert shown in site.why(job)[0]
    assert advice(site, job) == [f"{job} {settings}"]
    follow(site, f"{job} {settings}")
    assert site.status(job) == "RUNNING"


def test_memory_is_named_where_preemption_would_free_only_cpus():
    site = Simulation("""
        PreemptType=preempt/partition_prio PreemptMode=SUSPEND DefMemPerCPU=100
        NodeName=n[1-2] CPUs=4 RealMemory=16000
        PartitionName=low Nodes=ALL Default=YES DefaultTime=60
        PartitionName=hi Nodes=ALL DefaultTime=60 PriorityTier=2
    """)
    low, job = site.sbatch("-N2 -c4 --mem=15000", BOB), site.sbatch("-p hi --mem=4000")
    assert site.why(job)[1:3] == (
        "If it preempted every job that it may, there would be 2 with too little free memory.",
        "With --mem=1000M it would start by preempting.",
    )
    follow(site, *advice(site, job))
    assert (site.status(job), site.status(low)) == ("RUNNING", "SUSPENDED")


@pytest.mark.parametrize(
    ("options", "tally"),
    [
        ("-n4", "1 of the 2 nodes in main that suit it: 2 with too few free CPUs"),
        ("-n2 --mem-per-cpu=2G", "2 of the 2 nodes in main that suit it: 1 with room, 1 with too"),
        ("-n2 --mem-per-cpu=1900", "1 with too few free CPUs, 1 with too little free memory"),
    ],
)
def test_a_node_has_room_only_if_it_could_take_its_share_of_the_job(options, tally):
    site = Simulation()
    site.sbatch("-c4"), site.sbatch("-c2 --mem=1000")
    assert tally in site.why(site.sbatch(options))[0]


def test_a_reservation_that_ends_before_there_is_room_is_named():
    site = Simulation()
    site.administer(f"add reservation r starttime={int(EPOCH)} duration=1 nodes=n1 users=alice")
    site.sbatch("--reservation r -c4")
    answer = site.explanation(site.sbatch("--reservation r -c4"))
    assert answer.lines[-1].startswith("Its reservation, r, ends before there is room")
    assert not answer.estimates


def test_each_task_of_an_array_has_its_own_estimate():
    site = Simulation()
    site.sbatch("-n8 -t 10")
    array = site.sbatch("-a 1-9:2,2000-3000 -c4 -t 20")
    expected = {"": (10, "n1"), "3": (10, "n2"), "5-9": (30, "n1"), "2000": (50, "n2")}
    for tasks, (minutes, node) in expected.items():
        assert site.explanation(array, tasks).estimates == [(array, EPOCH + 60 * minutes, node)]
    last = site.explanation(array, "3000")
    assert last.lines == ("It waits behind its array's next 1,000 tasks, where the plan ends.",)
    assert not last.estimates


def test_a_task_that_its_arrays_throttle_has_no_place_for_has_no_estimate():
    site = Simulation()
    site.sbatch("-c4 -t 10")
    array = site.sbatch("-a 1-9%2 -c4 -t 20")
    assert site.explanation(array, "2").estimates == [(array, EPOCH + 600, "n1")]
    third = site.explanation(array, "3")
    assert not third.estimates
    assert third.lines == ("Its array runs its tasks in order, 2 at a time.",)


def test_advice_on_an_array_is_for_the_task_that_it_would_start():
    site = Simulation()
    site.sbatch("-N2 -c2 -t 10")
    array = site.sbatch("-a 1-10 -c4 -t 20")
    assert "With --cpus-per-task=2 its first task would start now." in site.why(array)
    assert advice(site, array, "10") == []  # It would delay the tasks before it.
    assert advice(site, array, "1") == [f"{array}_1 CPUsPerTask=2"]
    follow(site, *advice(site, array, "1"))
    assert site.status(array, 1) == "RUNNING"


def test_a_reservation_is_named_though_the_job_meets_it_only_after_waiting():
    site = Simulation()
    for name, hours in (("upgrade", 2.5), ("later", 20)):
        start = int(EPOCH + hours * 3600)
        settings = f"starttime={start} duration=600 nodes=ALL users=root flags=maint"
        site.administer(f"add reservation {name} {settings}")
    site.sbatch("-n8 -t 120")
    text = " ".join(site.why(site.sbatch("-t 60")))
    assert "the maintenance upgrade" in text
    assert "later" not in text


@pytest.mark.parametrize("options", ["-w n2", "-N2"])
@pytest.mark.parametrize("private", ["", "nodes"])
def test_the_nodes_that_block_a_job_are_named_unless_they_are_private(options, private):
    site = Simulation(f"{SMALL}PrivateData={private}")
    site.ask(r.UpdateNodes("n2", r.NodeCommand.DRAIN, "bad fan", {}), ROOT)
    assert ("Drained (bad fan): n2." in site.why(site.sbatch(options))) == (not private)


def test_a_refusal_for_want_of_gpus_names_a_partition_that_has_them():
    site = Simulation("""
        NodeName=c CPUs=4
        NodeName=g CPUs=4 Gres=gpu:2
        PartitionName=cpu Nodes=c Default=YES
        PartitionName=secret Nodes=g Hidden=YES
        PartitionName=gpu Nodes=g
    """)
    assert site.refusal("--gres=gpu:1").hint.endswith("; try -p gpu")
    assert site.refusal("--gpus=1").hint.endswith("; try -p gpu")
    assert "try" not in site.refusal("--gres=gpu:3").hint


def test_only_the_first_few_open_dependencies_are_named():
    site = Simulation()
    met, failed, held = site.sbatch(), site.sbatch(), [site.sbatch("-H") for _ in range(12)]
    job = site.sbatch(f"-d afterok:{':'.join(map(str, [met, *held, failed]))}")
    site.finish(met)
    named = [f"afterok:{each}" for each in held]
    assert [*site.why(job)] == [f"It waits for its dependency, {','.join(named[:10])} and 3 more."]
    site.finish(failed, code=1)
    assert site.why(job)[0].startswith(f"Its dependency, afterok:{failed},{named[0]},")


@pytest.mark.parametrize("seed", range(40))
def test_advice_starts_the_job_whatever_is_in_its_way(seed):
    rng = random.Random(seed)
    site = Simulation(
        f"{SMALL}PartitionName=urgent Nodes=ALL PriorityTier=2 DefaultTime=60\n"
        f"PreemptType=preempt/partition_prio PreemptMode={rng.choice(['SUSPEND', 'OFF'])}"
    )
    site.administer("add account lab", "add user alice account=lab")
    limits = ["grptres=cpu=6", "maxtres=cpu=3", "maxwall=30", "grptres=node=1", "grpjobs=2"]
    for step in range(8):
        size = rng.choice(["-c4", "-c3", "-c1", "-n6", "-N2 -c2", "--mem=3000", "-c2 --mem=2G"])
        options = f"{size} -t {rng.choice([10, 30, 90])} -p {rng.choice(['main', 'urgent'])}"
        caller = rng.choice([ALICE, BOB])
        site.ask(site.submission(options, caller), caller)
        if step == 4:
            site.administer(f"modify user alice {rng.choice(limits)}")
    for job in [job for job in site.state.jobs.values() if not job.run]:
        if offered := advice(site, job.id):
            follow(site, rng.choice(offered), ROOT)
            assert site.job(job.id).run


def test_a_job_that_can_no_longer_be_planned_loses_its_estimate():
    site = Simulation(SMALL.replace("n[1-2]", "n[1-3]"))
    site.sbatch("-N3 -c4 -t 60")
    on_drained, on_removed = site.sbatch("-w n2"), site.sbatch("-N3")
    assert site.explanation(on_drained).estimates
    site.ask(r.UpdateNodes("n2", r.NodeCommand.DRAIN, "fan", {}), ROOT)
    assert not site.explanation(on_drained).estimates
    site.finish(1)
    site.config = config_from(SMALL)
    assert not site.ask(r.Reconfigure(), ROOT).refusals
    assert not site.explanation(on_removed).estimates


def test_no_advice_costs_a_job_the_place_that_it_relies_on():
    site = Simulation(SMALL.replace("n[1-2]", "n[1-4]") + "PriorityWeightJobSize=10000")
    site.sbatch("-N3 -c4 -t 60"), site.sbatch("-N3 -c4 -t 60 -w n4")
    assert not any("NumNodes" in each for each in advice(site, site.sbatch("-N4 -c4 -t 120")))


def test_a_task_that_its_throttle_would_hold_back_gets_no_advice():
    site = Simulation()
    array = site.sbatch("-a 1-4%1 -t 120")
    site.ask(r.UpdatePartition("main", {"maxtime": "60"}), ROOT)
    assert "can never start there" in " ".join(site.explanation(array).lines)
    assert not advice(site, array)

"""Fair share, limits and preemption."""

import random
from collections import Counter

import pytest

from harness.simulation import ALICE, BOB, ROOT, SMALL, Simulation, config_from, host, jobs
from shoal_accounting.standing import priority_rows
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Error
from shoal_messages.jobs import JobState
from shoal_messages.queries import DescribePolicy
from shoal_scheduler.decisions.assignments import affected
from shoal_scheduler.decisions.core import Scheduler
from shoal_scheduler.decisions.pacing import USUAL, Pace
from shoal_state.fair_tree import fair_shares

WHOLE = "-N2 --exclusive"


def with_accounts(conf=SMALL, physics="", bio=""):
    site = Simulation(conf)
    site.administer(f"add account physics {physics}", f"add account bio {bio}")
    site.administer("add user alice account=physics", "add user bob account=bio")
    return site


def running(site):
    return [job for job in site.state.jobs.values() if job.state is JobState.RUNNING]


@pytest.mark.parametrize(
    ("conf", "next_user"), [("", "bob"), ("PriorityType=priority/basic", "alice")]
)
def test_those_who_have_used_less_go_first_whatever_account_they_name(conf, next_user):
    site = Simulation(SMALL + conf)
    first = site.sbatch(WHOLE)
    site.sbatch(f"{WHOLE} -A invented"), site.sbatch(WHOLE, BOB)
    site.advance(600)
    site.finish(first)
    assert [job.spec.user.name for job in running(site)] == [next_user]


def test_busy_accounts_converge_on_their_shares():
    site, used = with_accounts(physics="fairshare=3", bio="fairshare=1"), Counter()
    site.sbatch("-c2 --array 1-1000"), site.sbatch("-c2 --array 1-1000", BOB)
    for _ in range(100):
        site.advance(1800)
        used.update(job.spec.account for job in running(site))
        site.finish_together(running(site))
    assert used["physics"] / used["bio"] == pytest.approx(3, rel=0.05)


def test_usage_is_billed_by_weight_and_fades():
    site = Simulation(
        f'{SMALL.rstrip()} TRESBillingWeights="CPU=2,Mem=1G"\nPriorityDecayHalfLife=1-0'
    )
    job = site.sbatch("-c2 --mem 2G")
    site.advance(10)
    site.finish(job)
    site.advance(86400)
    assert site.state.meters["root", "alice"].read(site.now, site.config)[-1] == pytest.approx(
        30, 0.001
    )


def test_a_light_user_in_a_heavy_account_ranks_below_other_accounts():
    site = with_accounts()
    site.administer("add user carol account=physics")
    site.sbatch("-c4"), site.sbatch("-c1", BOB)
    site.advance(60)
    shares = fair_shares(site.state, site.now)
    assert [user for _, user in sorted(shares, key=shares.get)] == ["alice", "carol", "bob", "root"]


@pytest.mark.parametrize(
    ("conf", "setup", "favoured"),
    [
        ("PriorityWeightJobSize=1000", "", "-n8"),
        ("PriorityWeightQOS=1000", "add qos high priority=5", "-n5 -q high"),
        (
            "PriorityWeightPartition=9\nPartitionName=b Nodes=ALL PriorityJobFactor=9",
            "",
            "-n5 -p b",
        ),
    ],
)
def test_each_weight_counts(conf, setup, favoured):
    site = Simulation(SMALL + conf)
    site.administer(*filter(None, [setup]))
    first, _, wanted = site.sbatch(WHOLE), site.sbatch("-n5"), site.sbatch(favoured)
    site.finish(first)
    assert site.status(wanted) == "RUNNING"


def test_a_job_starts_when_usage_alone_brings_it_to_the_front():
    site = Simulation()
    site.sbatch("-w n1 -c4 -t 600"), site.sbatch("-N2 -c4")
    behind = site.sbatch("-t 700", BOB)
    assert site.status(behind) == "Priority"
    site.advance(10)
    assert site.status(behind) == "RUNNING"


@pytest.mark.parametrize("seed", range(5))
def test_many_users_are_ranked_over_turns_and_served_in_order_of_priority(seed):
    rng = random.Random(seed)
    site = Simulation(f"{SMALL}PriorityWeightFairshare=1000 PriorityWeightAge=500", Pace(work=50))
    users = [r.Caller(2000 + number, f"user{number}") for number in range(12)]
    for _ in range(60):
        site.sbatch(f"{WHOLE} --nice={rng.choice((0, 0, 90))}", rng.choice(users))
        site.advance(rng.choice((0, 3000)))
    while waiting := [job for job in site.state.jobs.values() if not job.run]:
        site.advance(600)
        shares = fair_shares(site.state, site.now)
        rows = priority_rows(site.state, DescribePolicy(), ROOT, site.now, shares)
        shown = {row.job: row.priority for row in rows}
        site.finish_together(running(site))
        assert shown[running(site)[0].id] == max(shown[job.id] for job in waiting)


def test_age_overcomes_nice():
    site = Simulation(f"{SMALL}PriorityWeightAge=1000 PriorityMaxAge=100")
    first, old = site.sbatch(WHOLE), site.sbatch(f"{WHOLE} --nice=100")
    site.advance(1200)
    site.sbatch(WHOLE)
    site.finish(first)
    assert site.status(old) == "RUNNING"


@pytest.mark.parametrize(
    ("command", "reason", "hint"),
    [
        ("modify user alice maxjobs=1", "AssocMaxJobsLimit", "MaxJobs=1"),
        ("modify account physics maxjobs=1", "AssocMaxJobsLimit", "account physics has"),
        ("modify account root grptres=cpu=3", "AssocGrpCpuLimit", "GrpTRES=cpu=3, of which 2"),
        ("modify account physics grptresmins=cpu=200", "AssocGrpCPUMinutesLimit", "of which 120"),
        ("modify qos normal maxtrespu=mem=300M", "QOSMaxMemoryPerUser", "mem=300M"),
        ("modify qos normal grpjobs=1", "QOSGrpJobsLimit", "QOS normal has GrpJobs=1"),
    ],
)
def test_a_limit_holds_a_job_back_until_there_is_room(command, reason, hint):
    site = with_accounts()
    site.administer(command)
    first, second = site.sbatch("-c2"), site.sbatch("-c2")
    assert site.status(second) == reason
    assert hint in site.why(second)[0]
    site.finish(first)
    assert site.status(second) == "RUNNING"


@pytest.mark.parametrize(
    ("command", "options", "code"),
    [
        ("modify user alice maxwall=30", "-t 31", "AssocMaxWallDurationPerJobLimit"),
        ("modify qos normal maxtres=node=1", "-N2", "QOSMaxNodePerJobLimit"),
        ("modify account physics maxsubmit=5", "--array 1-6", "AssocMaxSubmitJobLimit"),
        ("modify account physics grptres=cpu=1", "-c2 -A bio", "AssocGrpCpuLimit"),
    ],
)
def test_a_job_that_could_never_keep_to_a_limit_is_refused(command, options, code):
    site = with_accounts()
    site.administer(command)
    refusal = site.refusal(options)
    assert (refusal.error, refusal.detail) == (Error.LIMIT, code)
    assert site.status(site.sbatch("")) == "RUNNING"


@pytest.mark.parametrize("limit", ["qos normal maxsubmit=300", "qos normal grpsubmit=301"])
def test_submissions_are_counted_rightly_while_the_queue_is_being_gone_through(limit):
    site = Simulation(pace=Pace(work=10))
    site.sbatch("-H", BOB)
    hers = [site.sbatch("-H") for _ in range(300)]

    def refusals_right_after(action, caller):
        site.one_turn(lambda: site.scheduler.decide(site.request(action, caller)))
        assert site.is_busy
        return site.ask(site.submission("-H")).refusals

    assert refusals_right_after(site.administration(f"modify {limit}"), ROOT)
    assert not refusals_right_after(r.Cancel(jobs(*hers[:200])), ALICE)


def test_a_shared_limit_on_submissions_holds_at_once_or_waits_for_jobs_that_have_moved():
    site = Simulation(pace=Pace(work=300))
    users = [r.Caller(2000 + number, f"u{number}") for number in range(150)]
    names = ",".join(user.name for user in users)
    site.administer("add account lab,physics", f"add user {names} account=lab")
    site.administer("add user alice account=physics")
    requests = [site.request(site.submission("-H", user), user) for user in users]
    site.turn(lambda: [site.scheduler.decide(request) for request in requests])

    def submit_right_after(command, caller):
        site.one_turn(
            lambda: site.scheduler.decide(site.request(site.administration(command), ROOT))
        )
        request = site.request(site.submission("-H", caller), caller)
        return request, site.turn(lambda: site.scheduler.decide(request))

    _, answer = submit_right_after("modify account lab grpsubmit=150", users[0])
    assert answer.refusals[0].detail == "AssocGrpSubmitJobsLimit"
    site.administer("modify account physics grpsubmit=151")
    site.sbatch("-H")
    request, answer = submit_right_after("modify account lab parent=physics", ALICE)
    assert answer.pending
    assert "account physics has GrpSubmit=151" in site.scheduler.decide(request).refusals[0].hint


def test_a_shared_limit_on_submissions_counts_the_jobs_of_a_user_who_has_just_joined():
    site = Simulation(pace=Pace(work=10))
    site.administer("add account lab grpsubmit=2", "add user alice account=lab")
    site.sbatch("-H", BOB), site.sbatch("-H", BOB)
    joining = site.request(site.administration("add user bob account=lab"), ROOT)
    requests = joining, site.request(site.submission())
    _, answer = site.turn(lambda: [site.scheduler.decide(request) for request in requests])
    assert answer.refusals[0].detail == "AssocGrpSubmitJobsLimit"


def test_a_qos_overrides_an_association_and_minutes_come_back_as_usage_fades():
    site = with_accounts(f"{SMALL}PriorityDecayHalfLife=60", "maxwall=10 grptresmins=cpu=70")
    site.administer("add qos long maxwall=60")
    first = site.sbatch("-q long -t 60")
    site.advance(3600)
    site.finish(first)
    second = site.sbatch("-q long -t 60")
    assert site.status(second) == "AssocGrpCPUMinutesLimit"
    site.advance(3 * 3600)
    assert site.status(second) == "RUNNING"


def test_a_job_that_waits_for_minutes_starts_by_its_estimate_and_none_behind_spends_them():
    site = with_accounts(f"{SMALL}PriorityDecayHalfLife=60", "grptresmins=cpu=70")
    first, second, small = site.sbatch("-t 60"), site.sbatch("-t 60"), site.sbatch("-t 9")
    assert (site.status(second), site.job(small).run) == ("AssocGrpCPUMinutesLimit", None)
    estimates = site.estimates()
    assert site.now + 2 * 3600 < estimates[second] < estimates[small] < site.now + 6 * 3600
    site.advance(3600)
    site.finish(first)
    site.advance(estimates[second] - site.now)
    assert estimates[second] - 3600 < site.job(second).run.started_at <= estimates[second]


def test_minutes_that_never_fade_give_no_estimate_and_keep_no_room():
    site = with_accounts(f"{SMALL}PriorityDecayHalfLife=0", "grptresmins=cpu=70")
    _, second = site.sbatch("-t 60"), site.sbatch("-t 60")
    assert site.estimates() == {}
    assert "Usage never fades" in " ".join(site.why(second))
    assert site.status(site.sbatch("-t 10")) == "RUNNING"


def test_a_limit_on_billing_is_planned_in_fractions():
    conf = f'{SMALL.rstrip()} TRESBillingWeights="CPU=0.5"'
    site = with_accounts(conf, "grptres=billing=2")
    site.sbatch("-c3 -t 10"), site.sbatch("-t 20")
    last = site.sbatch("-c4")
    assert site.status(last) == "AssocGrpBilling"
    assert site.estimates() == {last: site.now + 1200}


def test_a_limit_on_nodes_counts_each_once():
    site = with_accounts(f"NodeName=spare CPUs=4 RealMemory=999{SMALL}", "grptres=node=2")
    first, wide, fills = site.sbatch("-c2"), site.sbatch("-N2 -c2"), site.sbatch("-c2 -t 90")
    assert {site.status(job) for job in (first, wide, fills)} == {"RUNNING"}
    last = site.sbatch("-c2")
    assert site.status(last) == "AssocGrpNodeLimit"
    assert "GrpTRES=node=2, of which 2 is taken" in site.why(last)[0]
    assert site.estimates() == {last: site.now + 3600}
    site.restart()
    site.finish(first)
    assert site.nodes(last) == site.nodes(first)


def test_a_new_limit_counts_the_jobs_that_are_there_and_is_followed_over_turns():
    site = Simulation(SMALL, Pace(work=100))
    site.administer("add account lab")
    ids = [site.sbatch("-c2") for _ in range(50)]
    site.administer("add user alice account=lab")

    def change(command):
        request = site.request(site.administration(command), ROOT)
        site.one_turn(lambda: site.scheduler.decide(request))

    change("add qos unused")
    assert not site.is_busy
    change("modify account lab grpjobs=2 grpsubmit=50")
    assert site.is_busy
    assert site.refusal("").detail == "AssocGrpSubmitJobsLimit"
    site.finish_together(running(site)[:3])
    assert [job.id for job in running(site)] == ids[3:5]
    assert set(map(site.status, ids[5:])) == {"AssocGrpJobsLimit"}


def test_a_bulk_cancel_is_followed_over_turns_and_frees_a_limit_at_once():
    site = with_accounts(physics="maxsubmit=300")
    site.turn(
        lambda: [site.scheduler.decide(site.request(site.submission(WHOLE))) for _ in range(300)]
    )
    dependant = site.sbatch("-d afterany:300", BOB)
    site.one_turn(lambda: site.scheduler.decide(site.request(r.Cancel(r.Selection()))))
    assert site.is_busy
    site.sbatch("--array 1-299")
    assert not site.job(dependant).unmet


def test_nothing_starts_out_of_turn_while_a_new_scheduler_reads_the_queue():
    site = Simulation(f"{SMALL}PriorityType=priority/basic", Pace(work=100))
    first, *_ = [site.sbatch(f"{WHOLE} --nice=5") for _ in range(30)]
    favoured = site.sbatch(WHOLE)
    site.scheduler = Scheduler(site.state, "standby", lambda: site.config, Pace(work=100))
    site.one_turn(lambda: site.hear_of_ends([site.job(first)]))
    assert not running(site)
    site.turn()
    assert running(site) == [site.job(favoured)]


def test_running_jobs_keep_what_they_hold_when_nodes_are_added():
    site = Simulation(SMALL, Pace(work=20))
    ids = [site.sbatch("-c4") for _ in range(5)]
    site.config = config_from(f"NodeName=first CPUs=4 RealMemory=999 Weight=0{SMALL}")
    site.one_turn(lambda: site.scheduler.decide(site.request(r.Reconfigure(), ROOT)))
    site.finish(ids[1])
    site.turn(lambda: site.scheduler.register(["first"], host()))
    assert [job.run.nodelist for job in running(site)] == ["n1", "n2", "first"]


def test_enforcement_and_partitions_decide_who_may_submit():
    conf = f"{SMALL}AccountingStorageEnforce=qos\nPartitionName=p Nodes=ALL AllowAccounts=physics"
    site = with_accounts(conf)
    site.administer("add qos high")
    assert site.refusal("-A bio").hint == "alice is in physics"
    assert site.refusal("-q high").error is Error.QOS
    assert site.refusal("-p p", BOB).error is Error.ACCOUNT
    site.administer("modify account physics qos+=high defaultqos=high")
    assert site.job(site.sbatch("-p p")).spec.qos == "high"


def test_an_operator_manages_jobs_and_accounts_but_not_the_cluster_or_admins():
    site = with_accounts()
    job = site.sbatch("")
    site.administer("modify user bob adminlevel=operator")
    assert not site.ask(r.Cancel(jobs(job)), BOB).refusals
    assert not site.ask(site.administration("add account chemistry"), BOB).refusals
    assert site.ask(site.administration("modify user bob adminlevel=admin"), BOB).refusals
    assert site.ask(r.Reconfigure(), BOB).refusals
    assert site.ask(site.administration("add account mine"), ALICE).refusals


def tiers(mode, grace_s=0, pace=USUAL):
    return Simulation(
        f"{SMALL.rstrip()} GraceTime={grace_s}\nPartitionName=urgent Nodes=ALL PriorityTier=2\n"
        f"PreemptType=preempt/partition_prio PreemptMode={mode}",
        pace,
    )


@pytest.mark.parametrize(("mode", "after"), [("REQUEUE", "Resources"), ("CANCEL", "PREEMPTED")])
def test_as_few_jobs_as_will_do_are_preempted_after_their_grace(mode, after):
    site = tiers(mode, grace_s=30)
    *spared, youngest = [site.sbatch("-c2") for _ in range(4)]
    urgent = site.sbatch("-p urgent -c2 -t 60", BOB)
    site.advance(29)
    site.restart()
    assert site.status(youngest) == "RUNNING"
    site.advance(1)
    site.finish(youngest)
    assert [site.status(job) for job in (urgent, *spared)] == ["RUNNING"] * 4
    assert site.status(youngest) == after


@pytest.mark.parametrize("turns", range(12))
def test_a_search_for_victims_spares_them_if_room_comes_free_while_it_pauses(turns):
    site = tiers("CANCEL", pace=Pace(work=10))
    oldest, *others = [site.sbatch("-c2") for _ in range(4)]
    request = site.request(site.submission("-p urgent -c2 -t 60"))
    urgent = site.one_turn(lambda: site.scheduler.decide(request))[0].job
    for _ in range(turns):
        site.one_turn()
    before = list(map(site.status, others))
    assert before[:2] == ["RUNNING"] * 2
    site.finish(oldest)
    assert (site.status(urgent), list(map(site.status, others))) == ("RUNNING", before)


def submit_held_by_a_limit(site, options):
    site.administer("add qos barred maxjobs=0")
    requests = [site.request(site.submission(f"-q barred {each}")) for each in options]
    site.turn(lambda: [site.scheduler.decide(request) for request in requests])


def test_a_qos_preempts_from_behind_any_number_that_a_limit_holds_up():
    site = Simulation(SMALL + "PreemptType=preempt/qos\nPreemptMode=CANCEL\n")
    site.administer("add qos low", "add qos urgent preempt=low")
    low = site.sbatch("-N2 -c4 -q low")
    submit_held_by_a_limit(site, ["-t 10"] * 1100)
    urgent = site.sbatch("-t 10 -q urgent")
    site.finish(low)
    assert (site.status(low), site.status(urgent)) == ("PREEMPTED", "RUNNING")


def test_the_first_in_line_is_found_behind_held_jobs_in_many_partitions():
    others = [f"p{number}" for number in range(20)]
    lines = (f"NodeName={name}\nPartitionName={name} Nodes={name}\n" for name in others)
    site = Simulation(SMALL + "".join(lines))
    site.sbatch("-w n[1-2] -N2 -c4")
    submit_held_by_a_limit(site, [f"-p {name}" for name in others] + [""] * 500)
    assert site.status(site.sbatch("-c4")) == "Resources"


def test_an_array_starts_in_its_second_partition_from_behind_many_shapes():
    site = Simulation(
        "DefMemPerCPU=1 PriorityType=priority/basic\nNodeName=n[1-2] CPUs=4 RealMemory=4000\n"
        "PartitionName=a Nodes=n1 Default=YES PriorityTier=2\nPartitionName=b Nodes=n2\n"
    )
    blockers = [site.job(site.sbatch(f"-p {name} -c4 -t 60")) for name in "ab"]
    array = site.sbatch("-p a,b -a 1-40 -t 60")
    submit_held_by_a_limit(site, [f"-t 60 --mem={mb}" for mb in range(1, 101)] * 30)
    site.finish_together(blockers)
    assert [site.status(array, task) for task in range(1, 9)] == ["RUNNING"] * 8


def test_a_job_preempts_from_behind_any_number_that_a_limit_holds_up():
    site = tiers("CANCEL")
    low = site.sbatch("-N2 -c4")
    submit_held_by_a_limit(site, ["-p urgent -t 10"] * 1100)
    urgent = site.sbatch("-p urgent -t 10")
    site.finish(low)
    assert (site.status(low), site.status(urgent)) == ("PREEMPTED", "RUNNING")


def test_victims_are_ordered_to_pause_before_their_preemptor_is_ordered_to_start():
    site = tiers("SUSPEND")
    victims = [site.sbatch("-c4 --mem 100") for _ in range(2)]
    urgent = site.sbatch("-p urgent -n8 --mem 100 -t 5")
    turn = [*site.events(e.JobsSuspended), site.events(e.JobStarted)[-1]]
    *first, last = affected(site.state, turn).jobs
    assert (sorted(first), last) == (victims, urgent)


def test_a_suspended_job_keeps_its_memory_and_resumes_before_anything_else_starts():
    site = tiers("SUSPEND,GANG")
    victim, waiting = site.sbatch("-n8 --mem 3000"), site.sbatch("")
    assert site.status(site.sbatch("-p urgent --mem 2000 -t 5")) == "Resources"
    urgent = site.sbatch("-p urgent --mem 1000 -t 5")
    assert [site.status(job) for job in (victim, urgent)] == ["SUSPENDED", "RUNNING"]
    site.restart()
    site.finish(urgent)
    assert [site.status(job) for job in (victim, waiting)] == ["RUNNING", "Priority"]


def test_a_suspended_job_lends_its_spare_cpus_too_and_waits_for_all_of_them():
    site = tiers("SUSPEND")
    victim = site.sbatch("-n8")
    first, second = site.sbatch("-p urgent -c1 -t 5"), site.sbatch("-p urgent -n7 -t 5")
    assert site.status(second) == "RUNNING"
    site.finish(second)
    assert site.status(victim) == "SUSPENDED"
    site.finish(first)
    assert site.status(victim) == "RUNNING"


def test_why_tells_of_grace_and_of_suspension():
    site = tiers("REQUEUE", grace_s=30)
    victim, _ = site.sbatch("-n8"), site.sbatch("-p urgent -t 5", BOB)
    site.advance(10)
    assert site.why(victim) == (
        "It has been preempted by job 2 (bob), which needs its resources.",
        "It has 20 s of grace left, and will then be queued again.",
    )
    site = tiers("SUSPEND")
    victim, urgent = site.sbatch("-n8"), site.sbatch("-p urgent -t 5", BOB)
    assert (
        "job 2 (bob) and any other borrower has ended. Their time limits run out within 5:00"
        in " ".join(site.why(victim))
    )
    site.finish(urgent)
    site.ask(r.Suspend(jobs(victim)), ROOT)
    assert "`scontrol resume 1`" in site.why(victim)[0]


def test_a_qos_preempts_only_those_that_it_names():
    site = Simulation(f"{SMALL}PreemptType=preempt/qos PreemptMode=REQUEUE")
    site.administer("add qos spare", "add qos high preempt=spare")
    spare, normal = site.sbatch("-c4 -q spare"), site.sbatch("-c4")
    site.sbatch("-c4 -q high"), site.sbatch("-c4 -q high")
    assert [site.status(job) for job in (spare, normal)] == ["COMPLETING", "RUNNING"]


def test_preemption_follows_a_chain_and_makes_no_room_that_a_limit_would_leave_empty():
    site = Simulation(f"{SMALL}PreemptType=preempt/qos PreemptMode=CANCEL")
    site.administer("add qos low", "modify qos normal preempt=low")
    site.administer("add qos high preempt=normal maxjobs=1")
    assert site.ask(site.administration("modify qos low preempt=high"), ROOT).refusals
    victims = site.sbatch("-c4"), site.sbatch("-c4")
    site.sbatch("-c4 -q high --array 1-2")
    assert list(map(site.status, victims)) == ["RUNNING", "COMPLETING"]


def test_no_room_is_kept_for_more_jobs_than_a_limit_lets_run():
    site = with_accounts(physics="maxjobs=1")
    site.sbatch("-N2 -c3 -t 10", ROOT)
    site.sbatch("--array 1-50 -c4")
    assert site.status(site.sbatch("--nice=100000", BOB)) == "RUNNING"


def test_small_jobs_do_not_starve_a_large_one_under_the_same_limit():
    site = with_accounts(physics="grptres=cpu=4")
    site.sbatch("-t 30")
    large, long, short = site.sbatch("-c4 -t 60"), site.sbatch("-t 31"), site.sbatch("-t 30")
    assert list(map(site.status, (large, short))) == ["AssocGrpCpuLimit", "RUNNING"]
    assert site.estimates() == {large: site.now + 1800, long: site.now + 5400}


def test_an_exclusive_job_takes_only_a_node_that_is_within_its_limits():
    site = with_accounts(f"NodeName=big CPUs=8 RealMemory=999 Weight=0{SMALL}", "maxtres=cpu=4")
    assert site.nodes(site.sbatch("--exclusive")) == "n1"
    assert site.refusal("--exclusive -w big").error is Error.LIMIT


def test_an_exclusive_job_is_booked_for_when_a_limit_has_room_for_its_whole_node():
    site = with_accounts(physics="grptres=cpu=5")
    first, whole = site.sbatch("-c2 -t 30"), site.sbatch("--exclusive")
    assert site.status(whole) == "AssocGrpCpuLimit"
    assert site.estimates() == {whole: site.now + 1800}
    assert site.job(site.sbatch("-w n1 -c2 -t 31")).state is JobState.PENDING
    site.finish(first)
    assert site.status(whole) == "RUNNING"


def test_an_exclusive_job_leaves_a_limit_whole_for_the_job_in_front():
    site = with_accounts(physics="grptres=cpu=5")
    site.sbatch("-w n1 -c4 -t 30", BOB)
    front, whole = site.sbatch("-w n1 -c4 -t 10"), site.sbatch("--exclusive")
    assert site.estimates() == {front: site.now + 1800, whole: site.now + 2400}


def test_a_job_takes_smaller_nodes_or_fewer_where_a_limit_has_room_for_no_more():
    conf = f"NodeName=big CPUs=8 RealMemory=999 Weight=0{SMALL}"
    site = with_accounts(conf, physics="grptres=cpu=8")
    site.sbatch("-w n2")
    assert site.nodes(site.sbatch("--exclusive")) == "n1"
    site = with_accounts(physics="grptres=cpu=4")
    assert site.nodes(site.sbatch("-N1-2 --exclusive")) == "n1"


def test_a_job_finds_the_one_node_that_its_limit_allows_among_many_sizes():
    lines = (f"NodeName=n{n} CPUs=4 RealMemory={64_000 + (n - 1) % 99}\n" for n in range(1, 101))
    conf = "".join(lines) + "PartitionName=main Nodes=ALL Default=YES DefaultTime=60"
    site = with_accounts(conf, physics="grptres=mem=64100")
    site.sbatch("--mem=100 -w n1")
    assert site.nodes(site.sbatch("--mem=0")) == "n100"


@pytest.mark.parametrize("limit", ["maxtres", "grptres"])
@pytest.mark.parametrize("small_enough", [2, 17, 42])
def test_a_job_finds_a_node_that_its_limit_allows_within_a_band_of_sizes(limit, small_enough):
    memory = {n: 65_000 - n for n in range(1, 43)} | {0: 32_000, small_enough: 62_000}
    conf = "".join(f"NodeName=n{n} CPUs=4 RealMemory={memory[n]}\n" for n in sorted(memory))
    conf += "PartitionName=main Nodes=ALL Default=YES DefaultTime=60"
    site = with_accounts(conf, physics=f"{limit}=mem=63000")
    site.sbatch("--mem=100 -w n0", BOB)
    assert site.nodes(site.sbatch("--mem=0")) == f"n{small_enough}"


def test_planned_starts_can_be_asked_for_by_user():
    site = Simulation()
    site.sbatch(WHOLE)
    _, array, plain = site.sbatch(), site.sbatch("-a 1-3", BOB), site.sbatch("", BOB)
    everyones = site.plan()

    def planned_for(*uids):
        return {job: start for job, start, _ in site.ask(r.Estimate(0, uids=uids)).estimates}

    assert planned_for(BOB.uid) == {job: everyones[job][0] for job in (array, plain)}
    assert planned_for(4242) == {}


@pytest.mark.parametrize("seed", range(24))
def test_no_limit_is_passed_nothing_starves_and_the_log_replays(seed):
    rng = random.Random(seed)
    mode, pace = (
        ("OFF", "REQUEUE", "CANCEL", "SUSPEND")[seed % 4],
        Pace(work=30) if seed < 12 else USUAL,
    )
    site = tiers(mode, rng.choice((0, 20)), pace)
    site.administer(
        f"add account lab grptres=cpu=6,node={1 + seed % 3}",
        "add user alice,bob account=lab maxjobs=3",
    )
    site.administer("add qos small maxtrespu=cpu=2")
    for turn in range(2000):
        holding = [job for job in site.state.jobs.values() if job.run and job.run.occupied]
        assert sum(job.run.tres.cpus for job in holding) <= 6
        assert len({node for job in holding for node in job.run.occupied}) <= 1 + seed % 3
        for user in ("alice", "bob"):
            own = [job for job in holding if job.spec.user.name == user]
            assert len(own) <= 3
            assert sum(job.run.tres.cpus for job in own if job.spec.qos == "small") <= 2
        if turn < 80 and rng.random() < 0.5:
            size = rng.choice(
                (
                    "-c2 -q small",
                    "-c3",
                    "-n5" if seed % 3 else "-n4",
                    "--exclusive",
                    "--array 1-3",
                    "",
                )
            )
            options = f"{size} -t {rng.randint(1, 90)} -p {rng.choice(('main', 'main', 'urgent'))}"
            site.sbatch(options, rng.choice((ALICE, BOB)))
        elif awake := [job for job in holding if job.state is not JobState.SUSPENDED]:
            site.advance(rng.randint(0, 30))
            site.finish(rng.choice(awake).id)
        elif turn >= 80:
            break
        if rng.random() < 0.03:
            site.restart()
    assert all(job.finished for job in site.state.jobs.values())
    assert site.replayed() == site.state

"""Backfill against a brute-force planner, and what it is for."""

import random
import re
from copy import copy
from functools import partial
from itertools import combinations
from math import inf
from operator import itemgetter
from typing import NamedTuple

import pytest

from harness.simulation import ALICE, BOB, EPOCH, ROOT, Simulation, jobs
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.jobs import JobState
from shoal_scheduler.decisions.pacing import USUAL, Pace
from shoal_state import Job
from shoal_syntax import hostlist

IN_ORDER = """
PriorityType=priority/basic DefMemPerCPU=1 Licenses=tool:3
NodeName=n[1-4] CPUs=4 RealMemory=16
PartitionName=main Nodes=ALL Default=YES MaxTime=10-0 DefaultTime=60
"""
CAPACITY = {"cpu": 4, "mem": 16, "tool": 3}
NODES = "n1", "n2", "n3", "n4"
PACES = USUAL, Pace(work=20)


def needs(job, nodelist=""):
    """Where every job names its nodes, there is one right plan."""
    asked = job.spec.resources
    amounts = {(None, "tool"): sum(licence.count for licence in asked.licenses)}
    for node in hostlist.expand(nodelist or asked.nodelist or job.run.nodelist):
        amounts |= {(node, "cpu"): asked.cpus_per_task, (node, "mem"): asked.memory.mb}
    return amounts


def fits(booked, amounts, start, end):
    moments = [start, *(at for at, _, _ in booked if start < at < end)]
    return all(
        amount + sum(other.get(key, 0) for at, until, other in booked if at <= t < until)
        <= CAPACITY[key[1]]
        for key, amount in amounts.items()
        for t in moments
    )


def held(now, running):
    return [(now, job.run.due_at, needs(job)) for job in running]


def brute_force(now, running, waiting):
    return earliest_starts(now, held(now, running), waiting)


def earliest_starts(now, booked, waiting):
    """Each waiting job's start, tried at every moment at which anything ends."""
    booked, starts = list(booked), {}
    for job in waiting:
        seconds, amounts = 60 * job.spec.minutes, needs(job)
        moments = sorted({now, *(until for _, until, _ in booked)})
        start = starts[job.id] = next(t for t in moments if fits(booked, amounts, t, t + seconds))
        booked.append((start, start + seconds, amounts))
    return starts


def on_named_nodes(rng):
    nodes = ",".join(f"n{n}" for n in sorted(rng.sample(range(1, 5), rng.randint(1, 3))))
    shape = f"-w {nodes} -c {rng.randint(1, 4)} --mem {rng.randint(1, 12)}"
    return f"{shape} -t {rng.randint(1, 30)}" + " -L tool:2" * (rng.random() < 0.2)


def on_any_nodes(rng):
    shape = f"-N {rng.choice((1, 1, 2, 3, 4))} -c {rng.randint(1, 4)} --mem {rng.randint(1, 12)}"
    return f"{shape} -t {rng.randint(1, 30)}" + " -L tool:2" * (rng.random() < 0.2)


def in_line(site):
    waiting = (job for job in site.state.jobs.values() if job.state is JobState.PENDING)
    return sorted((job for job in waiting if not job.hold), key=place_in_line)


def place_in_line(job):
    return job.spec.nice, job.id


def holders(site):
    return [job for job in site.state.jobs.values() if job.run and job.run.occupied]


@pytest.mark.parametrize("seed", range(25))
def test_starts_and_estimates_are_those_of_a_brute_force_planner(seed):
    rng, site, ends = random.Random(seed), Simulation(IN_ORDER, PACES[seed % 2]), {}
    for turn in range(400):
        known = [job for job in site.state.jobs.values() if not job.finished]
        if due := [job for job in known if job.run and ends[job.id] <= site.now]:
            site.finish_together(due)
        elif turn < 60 and rng.random() < 0.7:
            site.sbatch(on_named_nodes(rng))
        elif running := [ends[job.id] for job in known if job.run]:
            site.now = min(running)
            continue
        else:
            break
        live = sorted((j for j in site.state.jobs.values() if not j.finished), key=lambda j: j.id)
        fresh = [job for job in live if job.run and job.id not in ends]
        waiting = [job for job in live if job.id not in ends]
        expected = brute_force(site.now, [job for job in live if job.id in ends], waiting)
        assert [job.id for job in fresh] == [id for id, at in expected.items() if at == site.now]
        assert site.estimates() == {id: at for id, at in expected.items() if at > site.now}
        ends |= {job.id: site.now + 60 * rng.randint(1, job.spec.minutes) for job in fresh}
    assert all(job.finished for job in site.state.jobs.values())
    assert site.replayed() == site.state


def placements(job):
    choices = combinations(NODES, job.spec.resources.min_nodes)
    return [needs(job, ",".join(each)) for each in choices]


def is_earliest(now, booked, job, start):
    earlier = (moment for moment in {now, *(until for _, until, _ in booked)} if moment < start)
    return not any(
        fits(booked, amounts, moment, moment + 60 * job.spec.minutes)
        for moment in earlier
        for amounts in placements(job)
    )


def is_a_plan(now, booked, bookings):
    """Each of these jobs, in turn, fits and could start no earlier."""
    booked = list(booked)
    for job, start, amounts in bookings:
        end = start + 60 * job.spec.minutes
        if not (fits(booked, amounts, start, end) and is_earliest(now, booked, job, start)):
            return False
        booked.append((start, end, amounts))
    return True


def seatings(booked, starts, dead_ends):
    """Every way to give nodes to jobs with these starts, which are in order of time."""
    if not starts:
        yield []
        return
    (job, start), *rest = starts
    booked, end = [each for each in booked if each[1] > start], start + 60 * job.spec.minutes
    if (state := (job.id, *sorted(repr(each[1:]) for each in booked))) in dead_ends:
        return
    dead_ends.add(state)
    for amounts in (each for each in placements(job) if fits(booked, each, start, end)):
        for others in seatings([*booked, (start, end, amounts)], rest, dead_ends):
            dead_ends.discard(state)
            yield [(job, start, amounts), *others]


def could_start(now, running, job, ahead):
    """With the jobs in front at their starts, on any nodes at all."""
    for own, *others in seatings(running, [(job, now), *sorted(ahead, key=itemgetter(1))], set()):
        others.sort(key=lambda each: place_in_line(each[0]))
        if is_a_plan(now, [*running, (now, now + 60 * job.spec.minutes, own[-1])], others):
            return True
    return False


@pytest.mark.parametrize("seed", range(20))
def test_jobs_that_name_no_nodes_start_if_they_can_or_else_get_the_earliest_start(seed):
    rng, site, promised = random.Random(seed), Simulation(IN_ORDER, PACES[seed % 2]), {}
    for _ in range(50):
        if (running := holders(site)) and rng.random() < 0.3:
            site.now = min(job.run.due_at for job in running)
            due = [job for job in running if job.run.due_at == site.now]
            if rng.random() < 0.3:  # After an early end, those in front may move into a job's way.
                due, promised = [*due, *[job for job in running if job not in due][:1]], {}
            site.finish_together(due)
        else:
            site.sbatch(on_any_nodes(rng))
        plan, running, line = site.plan(), held(site.now, holders(site)), in_line(site)
        bookings = [(job, plan[job.id][0], needs(job, plan[job.id][1])) for job in line]
        assert is_a_plan(site.now, running, bookings)
        early = [job.id for job in holders(site) if promised.get(job.id, 0) > site.now]
        for at, job in enumerate(line):
            assert not could_start(site.now, running, job, [each[:2] for each in bookings[:at]])
            if job.id < min(early, default=inf):
                assert plan[job.id][0] <= promised.get(job.id, inf)
        promised = {job: start for job, (start, _) in plan.items()}


def test_a_booking_moves_to_other_nodes_to_let_a_job_behind_start():
    site = Simulation(IN_ORDER)
    site.sbatch("-w n[2-4] -c4 -t 60 -L tool:3"), site.sbatch("-w n1 -c4 -t 60")
    front = site.sbatch("-c4 -L tool")
    site.plan()
    site.finish(2)
    assert site.plan()[front] == (EPOCH + 3600, "n1")
    assert site.nodes(site.sbatch("-c4 -t 600")) == "n1"
    assert site.plan()[front] == (EPOCH + 3600, "n2")


@pytest.mark.parametrize("idle", ["n1", "n9999"])
def test_a_booking_moves_on_a_large_cluster_too(idle):
    site = Simulation(IN_ORDER.replace("n[1-4]", "n[1-10000]"))
    site.sbatch("-w n10000 -c4 -t 60 -L tool:3"), site.sbatch(f"-w {idle} -c4 -t 60")
    site.sbatch("-N9998 -c4 -t 900")
    front = site.sbatch("-c4 -L tool")
    site.plan()
    site.finish(2)
    assert site.plan()[front] == (EPOCH + 3600, idle)
    assert site.nodes(site.sbatch("-c4 -t 600")) == idle
    assert site.plan()[front] == (EPOCH + 3600, "n10000")


@pytest.mark.parametrize("tier", [1, 2])
def test_a_jobs_booking_in_one_partition_does_not_keep_it_out_of_another(tier):
    site = Simulation(f"{IN_ORDER}PartitionName=a Nodes=n[1-2] PriorityTier={tier}")
    site.sbatch("-w n[1,4] -c4 -t 10")
    assert site.nodes(site.sbatch("-N2 -c4 -t 30 -L tool:2 -p a,main")) == "n[2-3]"


def test_a_long_queue_for_other_nodes_does_not_put_off_a_start():
    conf = IN_ORDER.replace("Nodes=ALL", "Nodes=n[1-3]") + "PartitionName=other Nodes=n4"
    site = Simulation(conf, Pace(work=200))
    for _ in range(300):
        site.sbatch("-p other -c4 -t 10")
    answer, _ = site.one_turn(partial(site.scheduler.decide, site.request(site.submission())))
    assert site.status(answer.job) == "RUNNING"


def test_a_start_does_not_draw_a_job_in_front_onto_the_nodes_of_another():
    site = Simulation(IN_ORDER)
    site.sbatch("-w n1 -c4 -t 30"), site.sbatch("-w n3 -c4 -t 600")
    site.sbatch("-w n4 -c4 -t 60 -L tool:3")
    site.sbatch("-x n4 -c4 -L tool"), site.sbatch("-w n2,n4 -c4")
    plan = site.plan()
    assert site.nodes(site.sbatch("-c4 -t 45")) == "n2"
    assert site.plan() == plan


def disturb(site, rng, shape):
    """Puts a job anywhere in the line, moves, holds, releases or cancels one, or ends one."""
    waiting = [job for job in site.state.jobs.values() if job.state is JobState.PENDING]
    if (running := holders(site)) and rng.random() < len(waiting) / 50:
        if rng.random() < 0.5:
            return site.hear_of_ends([rng.choice(running)])
        site.scheduler.begin_turn(now := min(job.run.due_at for job in running))
        site.now = now
        return site.hear_of_ends([job for job in running if job.run.due_at == now])
    action, nice = site.submission(f"{shape(rng)} --nice={rng.randint(0, 50)}"), rng.randint(0, 50)
    if waiting and rng.random() < 0.4:
        some = jobs((job := rng.choice(waiting)).id)
        others = r.UpdateJobs(some, {"nice": nice}), r.Hold(some), r.Cancel(some)
        action = r.Release(some) if job.hold else rng.choice(others)
    return site.scheduler.decide(site.request(action, ROOT))


class Moment(NamedTuple):
    now: float
    running: list  # As `held` gives them.
    line: list

    @classmethod
    def of(cls, site):
        return cls(site.now, held(site.now, holders(site)), list(map(copy, in_line(site))))


class Witnessed(NamedTuple):
    job: Job
    is_by_older_pass: bool
    moment: Moment  # Just before it. For an older pass, as if nothing else had happened.


def starts_amid_events(site, seed, shape):
    """Yields each start, after the turn that has made it."""
    rng, waiting, found, moments = random.Random(seed), site.scheduler._waiting, [], {}
    planner, start_job = waiting.planner, waiting._start

    def witness(start):
        by = planner._driven
        moment = moments[by] if by.vet else Moment.of(site)
        start_job(start)
        found.append(Witnessed(start.job, bool(by.vet), moment))
        if by.vet:
            line = [job for job in moment.line if job.id != start.job.id]
            moments[by] = Moment(moment.now, moment.running + held(moment.now, [start.job]), line)

    waiting._start = witness
    for _ in range(300):
        is_disturbed = rng.random() < 0.5 or not site.is_busy
        if rng.random() < 0.02:
            site.one_turn(partial(site.scheduler.decide, site.request(r.Estimate(site.now))))
        else:
            site.one_turn(partial(disturb, site, rng, shape) if is_disturbed else bool)
        if planner._current:
            moments[planner._current.pass_] = Moment.of(site)
        yield from found
        found.clear()


def is_due_at_once(job, moment):
    """Whether a scheduler of infinite speed would have started it."""
    starts = earliest_starts(moment.now, moment.running, moment.line)
    return starts[job.id] == moment.now


def check_every_start(seed, patience_s):
    """Returns how many were made by older passes."""
    site, by_older_passes = Simulation(IN_ORDER, Pace(20, patience_s)), 0
    for job, is_by_older_pass, moment in starts_amid_events(site, seed, on_named_nodes):
        assert is_due_at_once(job, moment)
        by_older_passes += is_by_older_pass
    site.turn()
    assert site.now not in brute_force(site.now, holders(site), in_line(site)).values()
    return by_older_passes


@pytest.mark.parametrize("seed", range(15))
def test_every_start_amid_events_is_one_that_brute_force_makes_in_the_present_state(seed):
    assert not check_every_start(seed, patience_s=inf)


@pytest.mark.parametrize("batch", range(4))
def test_an_older_pass_makes_only_starts_that_were_due_when_it_was_overtaken(batch):
    assert sum(check_every_start(5 * batch + each, patience_s=0) for each in range(5))


def standing_bookings(site, running, waiting, plan):
    """Those that fit beside the running jobs, and beside the bookings in front of them.

    A job that names its nodes and has yet to be booked is given the earliest start.
    """
    booked, kept = held(site.now, running), {}
    for job in (job for job in waiting if job.id in plan or job.spec.resources.nodelist):
        start, nodes = plan.get(job.id, (None, ""))
        seconds, amounts = 60 * job.spec.minutes, needs(job, nodes)
        moments = [start] if start else sorted({site.now, *(until for _, until, _ in booked)})
        if start := next((t for t in moments if fits(booked, amounts, t, t + seconds)), None):
            booked.append((start, start + seconds, amounts))
            kept[job.id] = start
    return kept


MODES = {  # With no patience, an overtaken pass always goes on.
    "older passes": ("n[1-4]", on_named_nodes, Pace(20, patience_s=0)),
    "older passes, any nodes": ("n[1-4]", on_any_nodes, Pace(20, patience_s=0)),
    "samples": ("n[1-14]", on_any_nodes, Pace(40, exact_work=0)),
    "older passes and samples": ("n[1-14]", on_any_nodes, Pace(40, patience_s=0, exact_work=0)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(20))
def test_no_start_delays_the_planned_start_of_a_job_in_front(seed, mode):
    nodes, shape, pace = MODES[mode]
    site = Simulation(IN_ORDER.replace("n[1-4]", nodes), pace)
    for job, *_ in starts_amid_events(site, seed, shape):
        others = [other for other in holders(site) if other is not job]
        ahead = [other for other in in_line(site) if place_in_line(other) < place_in_line(job)]
        kept = partial(standing_bookings, site, waiting=ahead, plan=site.bookings())
        assert kept([*others, job]) == kept(others)


@pytest.mark.parametrize("seed", range(10))
def test_a_sampled_plan_puts_a_job_off_only_for_one_in_front(seed):
    # With no moves, there is one plan for each event. Over two, a job may lose its place to one
    # in front that then leaves it.
    pace = Pace(moving_work=0, exact_work=0)
    rng, site = random.Random(seed), Simulation(IN_ORDER.replace("n[1-4]", "n[1-14]"), pace)
    before = {}

    def disturb_and_plan():
        disturb(site, rng, on_any_nodes)
        site.scheduler.decide(site.request(r.Estimate(site.now)))

    for _ in range(70):
        site.turn(disturb_and_plan)
        plan, line = site.plan(), in_line(site)
        assert len(standing_bookings(site, holders(site), line, plan)) == len(line)
        for at, job in enumerate(line):
            if job.id in before and plan[job.id][0] > before[job.id][0]:
                ahead = [
                    each
                    for each in holders(site)
                    if each.id not in before or place_in_line(each) < place_in_line(job)
                ]
                as_it_was = plan | {job.id: before[job.id]}
                assert job.id not in standing_bookings(site, ahead, line[: at + 1], as_it_was)
        before = plan


def test_a_sampled_plan_spreads_jobs_of_many_shapes_over_the_nodes():
    conf = IN_ORDER.replace("n[1-4]", "n[1-200]").replace("RealMemory=16", "RealMemory=1000")
    site = Simulation(conf, Pace(exact_work=0))
    site.sbatch("-N200 -c4")
    requests = [site.request(site.submission(f"-c4 --mem={mb}")) for mb in range(1, 101)]
    site.turn(lambda: [site.scheduler.decide(request) for request in requests])
    assert set(site.estimates().values()) == {EPOCH + 3600}


@pytest.mark.parametrize("turns", range(12))
def test_a_job_that_arrives_at_any_point_of_a_plan_is_not_left_out(turns):
    site = Simulation(IN_ORDER, Pace(work=20))
    for _ in range(8):
        site.sbatch("-N3 --exclusive")
    site.one_turn(partial(site.scheduler.decide, site.request(r.Estimate(site.now))))
    for _ in range(turns):
        site.one_turn()
    assert site.status(site.sbatch("-t 5")) == "RUNNING"


def behind_a_long_queue(pace):
    """Half of n4 is idle for an hour. No job in a queue that takes many turns can use it."""
    site = Simulation(IN_ORDER, pace)
    site.sbatch("-w n[1-3] -c4 -t 60"), site.sbatch("-w n4 -c2 -t 20")
    site.sbatch("-N4 -c4 --nice=10")
    for minutes in range(100, 160):
        site.sbatch(f"-t {minutes} --nice=100")
    return site


def stream(site, turns, *first):
    """In every turn, a job arrives near the front. Returns the ids of the `first` few."""
    ids = []
    for options in [*first, *["-t 200 --nice=50"] * turns]:
        site.now += 0.01
        ids.append(
            site.one_turn(partial(site.scheduler.decide, site.request(site.submission(options))))[
                0
            ].job
        )
    return ids[: len(first)]


def test_backfill_reaches_the_back_of_the_queue_under_a_stream_of_submissions():
    site = behind_a_long_queue(Pace(work=40, patience_s=0.1))
    [last] = stream(site, 150, "-t 30 --nice=1000")
    assert site.is_busy
    assert site.status(last) == "RUNNING"


@pytest.mark.parametrize("nice", [0, 200])
@pytest.mark.parametrize("lead", range(12, 30, 3))
def test_an_older_pass_keeps_out_of_the_way_of_a_job_that_arrived_in_front(nice, lead):
    site = behind_a_long_queue(Pace(work=20, patience_s=0.1))
    [last] = stream(site, lead, "-t 30 --nice=1000")
    [newcomer] = stream(site, 150, f"-w n4 -c4 -t 30 --nice={nice}")
    site.turn()
    assert site.status(last) == "Priority"
    assert site.estimates()[newcomer] == EPOCH + 20 * 60


@pytest.fixture
def gap():
    """n4 is idle for an hour, until a job on all four nodes can start."""
    site = Simulation(IN_ORDER)
    site.sbatch("-N3 --exclusive -t 60")
    assert site.status(site.sbatch("-N4 --exclusive")) == "Resources"
    return site


def test_a_job_that_starts_in_its_second_partition_keeps_no_room_in_its_first():
    site = Simulation(f"{IN_ORDER}PartitionName=fast Nodes=n1 PriorityTier=2")
    site.sbatch("-w n1 -c2 -t 10")
    both, behind = site.sbatch("-H -p fast,main -c4"), site.sbatch("-H -w n1 -c2")
    site.ask(r.Release(jobs(both, behind)))
    assert (site.nodes(both), site.nodes(behind)) == ("n2", "n1")


def test_time_min_takes_as_much_of_a_gap_as_there_is(gap):
    assert gap.job(gap.sbatch("-t 600 --time-min 10")).run.terms.minutes == 60


def test_an_arrays_waiting_tasks_keep_their_place():
    site = Simulation(IN_ORDER)
    site.sbatch("-N4 --ntasks-per-node 4 -t 10")
    site.sbatch("--array 1-32 -t 10")
    last = site.sbatch("-t 10")
    assert site.estimates()[last] == EPOCH + 30 * 60


def test_an_estimate_counts_a_job_with_no_time_limit_as_a_year():
    site, year = Simulation("NodeName=n1\nPartitionName=main Nodes=ALL Default=YES"), 365 * 86400
    site.sbatch()
    short, endless, last = site.sbatch("-t 10"), site.sbatch(), site.sbatch()
    waits = {job: start - EPOCH for job, start in site.estimates().items()}
    assert waits == {short: year, endless: year + 600, last: 2 * year + 600}
    assert "a job with no time limit" in site.why(short)[-1]


def test_a_forecast_comes_after_the_jobs_in_front_and_after_maintenance(gap):
    def forecast(options):
        return gap.ask(gap.submission(f"--test-only {options}")).forecast

    assert (forecast("-t 60").start, forecast("-t 60").nodelist) == (EPOCH, "n4")
    assert forecast("-t 61").start == EPOCH + 2 * 3600
    settings = f"starttime={int(EPOCH + 3 * 3600)} duration=60 nodes=ALL users=root flags=maint"
    gap.administer(f"add reservation upgrade {settings}")
    assert forecast("-t 61").start == EPOCH + 4 * 3600


def test_without_backfill_nothing_overtakes():
    site = Simulation(f"{IN_ORDER}SchedulerType=sched/builtin")
    site.sbatch("-N3 --exclusive -t 60")
    site.sbatch("-N4 --exclusive")
    assert site.status(site.sbatch("-t 1")) == "Priority"


def test_a_long_plan_is_spread_over_turns_and_reaches_the_end_of_the_queue(gap):
    requests = [gap.request(gap.submission(f"-t {61 + n}")) for n in range(3000)]
    gap.turn(lambda: [gap.scheduler.decide(request) for request in requests])
    turns = len(gap.log)
    assert gap.status(gap.sbatch("-t 5")) == "RUNNING"
    assert len(gap.log) > turns + 2
    assert len(gap.estimates()) == 3001


@pytest.mark.parametrize(
    ("request_", "advice"),
    [
        ("-t 120", {"--time=59:00"}),
        ("-N2 -t 30", {"--nodes=1"}),
        ("-n 6 -t 30", {"--ntasks=4"}),
    ],
)
def test_following_the_advice_starts_the_job(gap, request_, advice):
    job = gap.sbatch(request_)
    text = " ".join(gap.why(job))
    assert "in front of it for the same nodes: 1, first 2 (alice)" in text
    assert set(re.findall(r"With (\S+)", text)) == advice
    gap.ask(r.Cancel(jobs(job)))
    assert gap.status(gap.sbatch(f"{request_} {advice.pop()}")) == "RUNNING"


def test_advice_fits_a_job_in_before_maintenance():
    site = Simulation(IN_ORDER)
    start = str(int(EPOCH + 5 * 86400))
    settings = f"starttime={start} duration=120 nodes=ALL users=root flags=maint"
    site.administer(f"add reservation upgrade {settings}")
    job = site.sbatch("-t 7-0")
    assert site.estimates()[job] == EPOCH + 5 * 86400 + 7200
    text = " ".join(site.why(job))
    assert "the maintenance upgrade" in text
    assert "--time=4-23:59:00 or less" in text
    site.ask(r.UpdateJobs(jobs(job), {"minutes": 5 * 1440 - 1}))
    assert site.status(job) == "RUNNING"


def test_a_reservation_keeps_its_nodes_for_its_users_and_then_ends():
    site = Simulation(IN_ORDER)
    site.administer(
        f"add reservation class starttime={int(EPOCH + 600)} duration=60 nodes=n1 users=alice"
    )
    assert site.refusal("--reservation class", BOB).hint == "it is for alice"
    assert "does not fit" in site.refusal("--reservation class -N2").hint
    outsider, pupil = site.sbatch("-w n1 -t 20", BOB), site.sbatch("--reservation class -c4 -t 600")
    late = site.sbatch("--reservation class", ALICE)
    assert site.status(pupil) == "Reservation"
    site.advance(600)
    assert (site.status(outsider), site.job(pupil).run.terms.minutes) == ("ReqNodeNotAvail", 60)
    site.advance(3600)
    site.finish(pupil)
    assert (site.status(outsider), site.status(late)) == ("RUNNING", "ReservationDeleted")
    assert site.events(e.PolicyChanged)[-1].removed[0].name == "class"


def test_a_reservation_is_refused_over_running_jobs_and_other_reservations(gap):
    def reserve(words):
        action = gap.administration(
            f"add reservation starttime={int(EPOCH)} duration=5 users=bob {words}"
        )
        answer = gap.ask(action, ROOT)
        return answer.refusals[0].hint if answer.refusals else answer.lines[0]

    assert "job 1 may still be running" in reserve("nodes=n1")
    assert reserve("nodecnt=1") == "bob_1"
    assert reserve("nodes=n4") == "bob_1 has some of the nodes"
    assert reserve("nodes=n1 flags=ignore_jobs") == "bob_2"
    assert gap.job(1).state is JobState.RUNNING

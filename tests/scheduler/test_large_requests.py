"""Requests that go on over several turns. Here a turn has room for only a few jobs."""

import random
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from harness.simulation import ALICE, BOB, ROOT, SMALL, Simulation, jobs
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Error
from shoal_messages.jobs import SignalScope
from shoal_scheduler.decisions.pacing import USUAL

CRAMPED = USUAL._replace(request_work=10)
HERS = r.Selection(uids=(ALICE.uid,))


def begin(site, action, caller=ALICE):
    request = site.request(action, caller)
    answer, _ = site.one_turn(lambda: site.scheduler.decide(request))
    assert answer.pending
    assert site.state.undertakings
    return request


def answer_to(site, request):
    site.turn()
    return site.scheduler.decide(request)


def take_over(site):
    """Without the turns that would follow."""
    claim = e.SchedulerStarted("head", "term")
    site.log.append(msgspec.json.encode(e.Turn(e.FORMAT_VERSION, "", site.now, [claim])))
    site.state = site.replayed()
    site.scheduler = type(site.scheduler)(site.state, "head", lambda: site.config, CRAMPED)


def test_a_forecast_is_put_off_until_the_request_is_done():
    site = Simulation(pace=CRAMPED)
    for _ in range(20):
        site.sbatch("-c4")
    begin(site, r.Cancel(HERS))
    question = site.submission("--test-only")
    assert site.ask(question).pending
    assert site.ask(question).forecast


@pytest.mark.parametrize("with_takeovers", [False, True])
def test_no_job_starts_in_the_room_that_an_earlier_part_has_freed(with_takeovers):
    site = Simulation(pace=CRAMPED)
    waiting = [site.sbatch("-H") for _ in range(20)]
    running = [site.sbatch("-c4") for _ in range(2)]
    site.ask(r.Release(HERS))
    his = site.sbatch("", BOB)
    request = begin(site, r.Cancel(HERS))
    while site.state.undertakings:
        assert site.status(his) != "RUNNING"
        if with_takeovers:
            take_over(site)
        ending = [job for job in map(site.job, running) if job.ending]
        site.one_turn(lambda ending=ending: site.hear_of_ends(ending))
    assert not answer_to(site, request).refusals
    assert {site.status(job) for job in waiting + running} == {"CANCELLED"}
    assert [event.job for event in site.events(e.JobStarted)] == [*running, his]


def test_other_requests_are_answered_meanwhile_and_later_jobs_are_spared():
    site = Simulation(pace=CRAMPED)
    held = [site.sbatch("-H") for _ in range(30)]
    request = begin(site, r.Cancel(HERS))
    later, _ = site.one_turn(lambda: site.scheduler.decide(site.request(site.submission())))
    assert site.status(held[0]) == "JobHeldUser"
    assert site.status(held[-1]) == "CANCELLED"
    answer_to(site, request)
    assert (site.status(held[0]), site.status(later.job)) == ("CANCELLED", "RUNNING")


def test_each_job_is_changed_once_through_resends_takeovers_and_repeated_names():
    site = Simulation(pace=CRAMPED)
    array = site.sbatch("-a 1-6 -t 10")
    ids = [site.sbatch("-H -t 10") for _ in range(5)]
    named = jobs(array, *ids, *ids, f"{array}_2", site.job(array, 3).id)
    request = begin(site, r.UpdateJobs(named, {}, add_minutes=5), ROOT)
    while site.state.undertakings:
        answer, events = site.one_turn(lambda: site.scheduler.decide(request))
        assert answer.pending
        if any(isinstance(event, e.RequestAdvanced) for event in events):
            take_over(site)
    assert not answer_to(site, request).refusals
    assert [job.spec.minutes for job in site.state.jobs.values()] == [15] * 11


def test_tasks_that_are_named_meanwhile_do_not_escape():
    site = Simulation(pace=CRAMPED)
    array = site.sbatch("-H -a 1-9")
    for _ in range(30):
        site.sbatch("-H")
    begin(site, r.Cancel(HERS))
    release = begin(site, r.Release(jobs(f"{array}_5")))
    assert [each.error for each in answer_to(site, release).refusals] == [Error.ALREADY_FINISHED]
    assert site.status(array, 5) == "CANCELLED"


def test_a_request_that_outlasts_several_schedulers_is_given_up():
    site = Simulation(pace=CRAMPED)
    held = [site.sbatch("-H") for _ in range(30)]
    request = begin(site, r.Cancel(HERS))
    for _ in range(4):
        take_over(site)
    assert [each.error for each in answer_to(site, request).refusals] == [Error.INTERNAL]
    assert site.status(held[0]) == "JobHeldUser"
    assert site.status(site.sbatch()) == "RUNNING"


def test_a_part_that_cannot_be_decided_ends_the_request_and_not_the_scheduler():
    site = Simulation(pace=CRAMPED)
    site.sbatch("-H"), site.sbatch("-H")
    answer = answer_to(site, site.request(r.UpdateJobs(HERS, {"comment": 7})))
    assert answer.pending
    site.turn()
    [refusal] = site.events(e.RequestAnswered)[-1].answer.refusals
    assert (refusal.error, "comment" in refusal.hint) == (Error.INTERNAL, True)


def test_a_request_that_the_log_could_not_hold_is_refused():
    site = Simulation(pace=CRAMPED)
    held = [site.sbatch("-H") for _ in range(9)]
    [refusal] = site.ask(r.Cancel(replace(HERS, names=("job", "\1" * 2_000_000)))).refusals
    assert ("too long" in refusal.hint, site.status(held[-1])) == (True, "JobHeldUser")


def busy_site(seed, pace):
    chance, site = random.Random(seed), Simulation(SMALL, pace)
    arrays = [site.sbatch(f"-a 1-{size}") for size in (7, 12)]
    for task in (1, 2, 3, 7):
        site.finish(arrays[0], task)
    ids = [
        site.sbatch(chance.choice(["", "-H", "-J other"]), chance.choice([ALICE, BOB]))
        for _ in range(12)
    ]
    named = jobs(*chance.sample(ids, 8), 999, arrays[0], f"{arrays[1]}_[2-9]")
    return site, chance.choice([named, named, HERS, r.Selection(names=("job",))])


ACTIONS = {
    "cancel": r.Cancel,
    "hold": r.Hold,
    "release": r.Release,
    "requeue": r.Requeue,
    "suspend": r.Suspend,
    "signal": lambda named: r.Signal(named, 10, SignalScope.STEPS),
    "update": lambda named: r.UpdateJobs(named, {"comment": "seen"}, throttle=3),
}


@pytest.mark.parametrize("verb", ACTIONS)
@pytest.mark.parametrize("seed", range(6))
def test_in_parts_it_comes_to_the_same_as_in_one(verb, seed):
    def outcome(pace):
        site, selection = busy_site(seed, pace)
        request = site.request(ACTIONS[verb](selection), ROOT if seed % 2 else ALICE)
        site.turn(lambda: site.scheduler.decide(request))
        refusals = Counter(site.state.answers.get(request.id, site.ask(r.Ping())).refusals)
        assert bool(site.events(e.RequestBegun)) == (pace is CRAMPED)
        assert site.replayed() == site.state
        return refusals, {job.label: replace(job, id=0) for job in site.state.jobs.values()}

    assert outcome(CRAMPED) == outcome(USUAL)

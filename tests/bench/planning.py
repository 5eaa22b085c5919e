"""Times the scheduler's planning: 100,000 waiting jobs of 1,000 shapes on 10,000 mixed nodes.

    planning.py [USERS ...]

Every figure is CPU time, with garbage collection. A turn's is how long a submission that arrived as
it began would wait. `request_ms` is the part of the first turn that goes on deciding the requests,
and `planning_ms` is the longest that any turn spends besides.
"""

import random
import sys
import time
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from shoal_config.model import Config, Memory, NodeGroup, Partition, Per, Preemption
from shoal_messages import requests as r
from shoal_messages.events import Host
from shoal_messages.jobs import JobSpec, Resources, User
from shoal_messages.usage import Exit
from shoal_replica.collecting import limit_pauses
from shoal_scheduler.decisions.core import Scheduler
from shoal_state import State
from shoal_syntax.gres import Gres

GROUPS = (
    NodeGroup("a[1-6000]", 64, 2, 32, memory_mb=256_000),
    NodeGroup("b[1-3000]", 128, 2, 32, 2, memory_mb=512_000, weight=2),
    NodeGroup("g[1-1000]", 32, 2, 16, memory_mb=512_000, weight=3, gres=(Gres("gpu", count=4),)),
)
EVERYWHERE = Partition("all", ",".join(group.names for group in GROUPS), default=True)
ROOT, TINY = User(0, 0, "root", "root"), Resources(memory=Memory(1, Per.CPU))


def shape(rng):
    nodes = rng.choice((2, 4, 8, 16))
    kinds = [
        Resources(cpus_per_task=rng.choice((1, 2, 4, 8, 16, 32))),
        Resources(tasks=8 * nodes),
        Resources(min_nodes=nodes, max_nodes=nodes, tasks_per_node=32),
        Resources(gres=(Gres("gpu", count=rng.choice((1, 2, 4))),), cpus_per_task=4),
    ]
    [kind] = rng.choices(kinds, weights=(6, 2, 1, 1))
    return replace(kind, memory=Memory(rng.choice((1000, 2000, 4000)), Per.CPU))


class Turn(NamedTuple):
    request_s: float
    planning_s: float


def report(name, turns):
    figures = (
        f"longest_turn_ms {1000 * max(map(sum, turns)):6.1f}",
        f"request_ms {1000 * turns[0].request_s:6.1f}",
        f"planning_ms {1000 * max(turn.planning_s for turn in turns):6.1f}",
        f"total_s {sum(map(sum, turns)):5.2f}",
    )
    print(f"{name:<28}", *figures, sep="  ", flush=True)


class Site:
    def __init__(self, users):
        self.rng, self.now, self._ids, self._users = random.Random(1), 1e9, count(), users
        self._shapes = [
            (resources, hours)
            for resources in [shape(self.rng) for _ in range(100)]
            for hours in (1, 2, 3, 4, 6, 8, 12, 24, 48, 72)
        ]
        self.config, self.state = Config(GROUPS, (EVERYWHERE,)), State()
        self.take_over()
        self.scheduler.register(list(self.state.nodes), Host("", "", "", "", "", 0, 0))
        for _ in range(135_000):
            self.submit()
        self.settle()

    def take_over(self):
        self.scheduler = Scheduler(self.state, "head", lambda: self.config)
        self.turn(lambda: self.scheduler.take_office(self.config))

    def ask(self, action, uid=0):
        caller = r.Caller(uid, f"u{uid}")
        answer = self.scheduler.decide(
            r.Request(str(next(self._ids)), self.now + 9, caller, action)
        )
        assert not answer.refusals, answer.refusals
        return answer

    def submit(self, **options):
        (resources, hours), uid = self.rng.choice(self._shapes), self.rng.randint(1, self._users)
        user = User(uid, uid, f"u{uid}", "users")
        spec = JobSpec("job", user, "/", resources=resources, minutes=60 * hours)
        return self.ask(r.Submit(spec, **options), uid)

    def submit_at_once(self):
        assert self.submit().job

    def submit_as_root(self, resources, minutes, **fields):
        spec = JobSpec("job", ROOT, "/", resources=resources, minutes=minutes, **fields)
        return self.state.jobs[self.ask(r.Submit(spec)).job]

    def end(self, job):
        for node in list(job.run.occupied):
            news = r.Progress(
                job.id, job.attempt, node, ended_at=self.now, exit=Exit(), vacated=True
            )
            self.scheduler.hear(news)

    @property
    def running(self):
        return [job for job in self.state.jobs.values() if job.run and not job.ending]

    @property
    def waiting(self):
        return [job for job in self.state.jobs.values() if not (job.run or job.ending)]

    def turn(self, work=lambda: None):
        began = time.process_time()
        self.scheduler.begin_turn(self.now)
        work()
        decided = time.process_time()
        self.scheduler.finish_turn()
        limit_pauses()
        return Turn(decided - began, time.process_time() - decided)

    def settle(self, work=lambda: None):
        """The turns until the scheduler has nothing left to do."""
        turns = [self.turn(work)]
        while self.scheduler.next_due == self.now:
            turns.append(self.turn())
        return turns

    def time(self, name, action):
        report(name, self.settle(lambda: self.ask(action)))

    def administer(self, name, verb, kind, *names, accounts=(), **settings):
        self.time(name, r.Administer(verb, kind, names, accounts, settings))

    def reconfigure(self, name, **changes):
        self.config = replace(self.config, **changes)
        self.time(name, r.Reconfigure())


def questions(site):
    began = time.process_time()
    site.take_over()
    print("takeover_s", round(time.process_time() - began, 2))
    report("catching up after it", site.settle())
    site.time("a full plan", r.Estimate(site.now))
    assert len(site.ask(r.Estimate(site.now)).estimates) == len(site.waiting)
    site.time("squeue --start", r.Estimate(site.now))
    site.time("shoal why", r.Explain(site.now, site.state.next_job_id - 1))
    report("sbatch --test-only", site.settle(lambda: site.submit(test_only=True)))
    report("5 submissions", [turn for _ in range(5) for turn in site.settle(site.submit)])
    novel = [Resources(memory=Memory(5000 + mb), cpus_per_task=16) for mb in range(200)]
    report(
        "200 new shapes at once",
        site.settle(lambda: [site.submit_as_root(each, 600, nice=10**5) for each in novel]),
    )
    site.now += 300
    site.scheduler.begin_turn(site.now)  # The answers to 135,000 requests of one instant expire.
    report("new fair shares", site.settle())


def stream(site):
    """The last of 200 jobs at the front keeps a200 idle for half an hour. Only the job at the very
    back is short enough for that gap."""
    for nodes in [*(f"a{number}" for number in range(1, 200)), "a[199-200]"]:
        site.submit_as_root(replace(TINY, nodelist=nodes, exclusive=True), 30, nice=-(10**6))
    in_the_way = {*site.state.nodes["a199"].shares, *site.state.nodes["a200"].shares}
    site.settle(lambda: [site.end(site.state.jobs[job]) for job in in_the_way])
    running, turns, began = site.running, [], site.now
    running = [job for job in running if job.spec.user != ROOT]
    site.rng.shuffle(running)
    for number in range(800):
        site.now += 0.01
        turns.append(site.turn(lambda: (site.submit(), site.end(running.pop()))))
        if number == 0:
            last = site.submit_as_root(TINY, 1, nice=10**6)
    print("last_job_backfilled_after_s", last.run and round(last.run.started_at - began, 2))
    before = len(site.running)
    report("8 s of arrivals and ends", turns + site.settle())
    print("jobs_started_only_once_those_stopped", len(site.running) - before)


def policy(site):
    administer = site.administer
    administer("add an account", "add", "account", "lab")
    administer("add a user", "add", "user", "u1", accounts=("lab",))
    administer("limit everyone's CPUs", "modify", "account", "root", grptres="cpu=9000000")
    administer("limit each user's jobs", "modify", "qos", "normal", maxjobspu="5000")
    site.time("a full plan under those", r.Estimate(site.now))
    administer("a limit holds every job", "modify", "account", "root", grpjobs="1")
    report("5 submissions", [turn for _ in range(5) for turn in site.settle(site.submit)])
    administer("lift that", "modify", "account", "root", grpjobs="-1")
    for name, change in {
        "MaxSubmit": r.Administer("modify", "qos", ("normal",), (), {"maxsubmit": "1000000"}),
        "GrpSubmit": r.Administer("modify", "qos", ("normal",), (), {"grpsubmit": "1000000"}),
        "a new user": r.Administer("add", "user", ("u2",), ("lab",)),
    }.items():
        site.turn(lambda change=change: site.ask(change))
        report(f"submit after {name}", site.settle(site.submit_at_once))
    administer("add a QOS", "add", "qos", "high", priority="10")
    administer("delete it", "delete", "qos", "high")
    maintenance = {"nodes": "ALL", "users": "root", "flags": "maint", "duration": "600"}
    start = str(int(site.now) + 10**6)
    administer("add a reservation", "add", "reservation", "r", starttime=start, **maintenance)
    administer("delete it", "delete", "reservation", "r")
    site.time("update a partition", r.UpdatePartition("all", {"maxtime": "30-0"}))
    weights = dict.fromkeys(("size_weight", "age_weight", "fair_share_weight"), 1000)
    site.reconfigure("reconfigure the weights", **weights)
    site.reconfigure("reconfigure the nodes", nodes=(*GROUPS, NodeGroup("c[1-100]", 64, 2, 32)))


def preemption(site):
    site.reconfigure(
        "turn preemption on",
        partitions=(EVERYWHERE, replace(EVERYWHERE, name="urgent", default=False, priority_tier=2)),
        preempt_type="preempt/partition_prio",
        preemption=Preemption.REQUEUE,
    )
    whole, urgent = replace(TINY, min_nodes=4, max_nodes=4, exclusive=True), []

    def arrive():
        urgent.extend(site.submit_as_root(whole, 60, partitions=("urgent",)) for _ in range(32))

    turns = site.settle(arrive)
    victims = [job for job in site.state.jobs.values() if job.ending and not job.finished]
    for job in victims:
        turns.append(site.turn(lambda job=job: site.end(job)))
    report(f"32 jobs preempt {len(victims)}", turns + site.settle())
    assert all(job.run for job in urgent)


def upheaval(site):
    site.time("drain every node", r.UpdateNodes("ALL", r.NodeCommand.DRAIN, "upgrade"))
    site.time("resume them", r.UpdateNodes("ALL", r.NodeCommand.RESUME))
    pending = r.Selection(states=(site.waiting[0].state,))
    for uids in ((1,), tuple(range(2, 12)), ()):
        before = len(site.waiting)
        turns = site.settle(lambda uids=uids: site.ask(r.Cancel(replace(pending, uids=uids))))
        report(f"cancel {before - len(site.waiting):,} jobs", turns)


if __name__ == "__main__":
    for users in map(int, sys.argv[1:] or (100, 10_000)):
        site = Site(users)
        print("users", users, "jobs_running", len(site.running), "jobs_waiting", len(site.waiting))
        for part in (questions, stream, policy, preemption, upheaval):
            part(site)

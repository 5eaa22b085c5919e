"""Times the scheduler's planning: 100,000 waiting jobs of 1,000 shapes on 10,000 mixed nodes."""

import random
import time
from itertools import count

from msgspec.structs import replace

from shoal_config.model import Config, Memory, NodeGroup, Partition, Per
from shoal_messages import requests as r
from shoal_messages.events import Host
from shoal_messages.jobs import JobSpec, Resources, User
from shoal_scheduler.decisions.core import Scheduler
from shoal_state import State
from shoal_syntax.gres import Gres

rng, ids, now = random.Random(1), count(), 1e9
groups = (
    NodeGroup("a[1-6000]", 64, 2, 32, memory_mb=256_000),
    NodeGroup("b[1-3000]", 128, 2, 32, 2, memory_mb=512_000, weight=2),
    NodeGroup("g[1-1000]", 32, 2, 16, memory_mb=512_000, weight=3, gres=(Gres("gpu", count=4),)),
)
config = Config(groups, (Partition("all", ",".join(g.names for g in groups), default=True),))
scheduler = Scheduler(state := State(), "head", lambda: config)


def shape():
    nodes = rng.choice((2, 4, 8, 16))
    kinds = [
        Resources(cpus_per_task=rng.choice((1, 2, 4, 8, 16, 32))),
        Resources(tasks=8 * nodes),
        Resources(min_nodes=nodes, max_nodes=nodes, tasks_per_node=32),
        Resources(gres=(Gres("gpu", count=rng.choice((1, 2, 4))),), cpus_per_task=4),
    ]
    [kind] = rng.choices(kinds, weights=(6, 2, 1, 1))
    return replace(kind, memory=Memory(rng.choice((1000, 2000, 4000)), Per.CPU))


def ask(action, uid=0):
    return scheduler.decide(r.Request(str(next(ids)), now + 9, r.Caller(uid, f"u{uid}"), action))


def submit(jobs):
    for resources, hours in rng.choices(shapes, k=jobs):
        uid = rng.randint(1, 100)
        user = User(uid, uid, f"u{uid}", "users")
        ask(r.Submit(JobSpec("job", user, "/", resources=resources, minutes=60 * hours)), uid)


def settle():
    """How long each turn takes, until the scheduler has nothing left to do."""
    turns = []
    while not turns or scheduler.next_due == now:
        began = time.perf_counter()
        scheduler.begin_turn(now)
        scheduler.finish_turn()
        turns.append(time.perf_counter() - began)
    return turns


shapes = [
    (s, hours)
    for s in [shape() for _ in range(100)]
    for hours in (1, 2, 3, 4, 6, 8, 12, 24, 48, 72)
]
scheduler.begin_turn(now)
scheduler.take_office(config)
scheduler.register(list(state.nodes), Host("", "", "", "", "", 0, 0))
submit(135_000)
settle()
waiting = sum(not job.run for job in state.jobs.values())
print("jobs_running", len(state.jobs) - waiting, "\njobs_waiting", waiting)

ask(r.Estimate(now))
turns = settle()
assert len(ask(r.Estimate(now)).estimates) == waiting
print("full_plan_s", round(sum(turns), 2))
for _ in range(20):
    submit(1)
    turns += settle()
print("longest_turn_ms", round(1000 * max(turns), 1))

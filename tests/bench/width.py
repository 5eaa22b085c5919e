"""Every command, on a small cluster and a large one, in milliseconds.

    width.py [--size FRACTION]

Run it as root, or else all of the jobs are one user's.
"""

import argparse
import os
import random
import statistics
import time
from functools import partial

import scale
from msgspec.structs import replace
from scale import FIRST_UID, PATIENCE_S, acting_as, seconds

import shoal
from harness.bus import sql
from harness.cluster import SHOAL, eventually

POLICY = "PriorityWeightFairshare=10000\nPriorityWeightAge=1000\nPriorityWeightJobSize=100\n"
USERS_PER_ACCOUNT = 10
BULKY = {f"MODULE_PATH_{n}": random.Random(n).randbytes(500).hex() for n in range(100)}  # 100 KB
SHAPES = ("-N1", "-N1", "-N1", "-N1", "-N2", "-N3", "--gpus=1", "--gpus=2", "--nice=50", "-n2")
ENDS, STAYS = ": ends", ": sleep"  # On simulated nodes.

# The names in braces are those that `populate` returns.
COMMANDS = """
sbatch -H -o /dev/null --wrap true
scontrol show job {waiting}
scontrol show job {fan_in}
scontrol show node n2
scontrol show nodes
scontrol show partition
scontrol update job={waiting} comment=$RANDOM
scontrol update job={chain_start} dependency=afterany:{running}
scontrol update job={other} dependency=afterok:{chain_end}
scontrol hold {waiting}; scontrol release {waiting}
scontrol update node=n2 state=drain reason=fan; scontrol update node=n2 state=resume
scontrol reconfigure
sinfo
sinfo -s
sinfo -R
sinfo -n n2
sinfo -N
sacctmgr -i add account new$RANDOM$RANDOM
sacctmgr show user {user}
sacctmgr show association
sshare -U -u {user}
sshare -a
sprio -j {waiting}
sprio -u {user}
sprio
sreport cluster utilization start=now-1day
sreport user top start=now-1day
sacct -j {finished}
sacct -u {user}
seff {finished}
shoal why {waiting}
shoal why {fan_in}
shoal trace {finished}
shoal events --job {finished}
shoal events --user {user}
shoal events --node n2
shoal events --since {settled}
squeue -u {user}
squeue --start -j {waiting}
squeue --start
squeue --at {before_queue} -u {user}
squeue --at {settled}
sinfo --at {settled}
sq -u {user}
sq
sfree n2
sfree
sshow {finished}
""".strip().splitlines()
LONG_LISTINGS = ("squeue -o %all", "squeue --json", "scontrol show jobs", "sacct -al", "sprio")


def shaped(count, command, seed):
    chance = random.Random(-1 - seed)
    for batch in scale.varied(count, command, seed):
        yield replace(
            batch,
            minutes=batch.minutes + chance.randrange(30),
            name=f"run{chance.randrange(1000)}",
            options=[chance.choice(SHAPES)],
        )


def submit_as_each(cluster, uids, command, count, sweep):
    """So many jobs, and then an array. Returns the last job of each."""
    lasts = []
    for uid in uids:
        with acting_as(uid):
            *jobs, array = shaped(count + 1, command, seed=uid)
            lasts.append(cluster.api.submit_many([*jobs, replace(array, array=f"1-{sweep}")])[-2])
    return lasts


def submit_graphs(cluster, root, count):
    """A chain, a fan out of its end, and a job that waits for all of the fan."""
    step = partial(shoal.Batch, ENDS, minutes=5, output=os.devnull)
    first = cluster.api.submit(step(after_ok=root))
    chain = cluster.api.submit_many(step(after_ok=first + link) for link in range(count))
    fan = cluster.api.submit_many([step(after_ok=chain[-1])] * count)
    last = cluster.api.submit(step(after_ok=fan))
    return {"chain_start": first, "chain_end": chain[-1], "fan_in": last}


def now():
    time.sleep(1)  # So that the second holds nothing earlier.
    return time.strftime("%FT%T")


def populate(cluster, nodes, users, jobs_each):
    scale.simulate_nodes(cluster, nodes)
    uids = range(FIRST_UID, FIRST_UID + users)
    finished = []
    for first in uids[::USERS_PER_ACCOUNT]:  # One account after another is opened, and works.
        members = range(first, first + USERS_PER_ACCOUNT)
        cluster.run(f"sacctmgr -i add account a{first}")
        cluster.run(f"sacctmgr -i add user {','.join(map(str, members))} account=a{first}")
        finished += submit_as_each(cluster, members, ENDS, sweep=jobs_each - 4, count=4)
        cluster.api.wait(finished[-1])
    before_queue = now()
    scale.drain(cluster)
    running = cluster.api.submit_many(scale.varied(nodes, STAYS, options=["--exclusive"]))
    eventually(lambda: time.sleep(0.2) or not cluster.run("squeue -ht PD -o %t"), PATIENCE_S)
    waiting = submit_as_each(cluster, uids, STAYS, sweep=10, count=jobs_each)
    graphs = submit_graphs(cluster, running[0], users * jobs_each // 20)
    scale.settle(cluster)
    jobs = {
        "finished": finished[users // 2],
        "waiting": waiting[users // 2],
        "other": waiting[0],
        "running": running[0],
    }
    user = cluster.api.jobs(jobs["waiting"])[0].user
    return jobs | graphs | {"user": user, "before_queue": before_queue, "settled": now()}


def typical_ms(work):
    """The median of five, or of as many as take a second; so a slow first run is not hidden."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        times.append(seconds(work))
    return 1000 * statistics.median_high(times)


def commands(cluster, names):
    run = partial(cluster.run, env={"SHOAL_DIR": str(cluster.root)})
    for command in COMMANDS:
        line = command.format(**names).replace("shoal", str(SHOAL))
        yield command, typical_ms(partial(run, f"set -e; ({line}) > /dev/null"))
    yield (
        "the same sbatch, with 100 KB of environment",
        typical_ms(partial(run, COMMANDS[0], env=BULKY)),
    )


def beside_long_listings(cluster, names):
    """How long each takes, and the longest that another command takes meanwhile."""
    other = partial(cluster.run, f"sacct -j {names['finished']}")
    for command in LONG_LISTINGS:
        began, waits = time.perf_counter(), []
        with cluster.spawn(f"{command} > /dev/null") as listing:
            while not waits or listing.poll() is None:
                waits.append(seconds(other))
        assert listing.returncode == 0, command
        yield f"{command}, beside a loop of sacct -j", 1000 * (time.perf_counter() - began)
        yield f"the slowest sacct -j beside {command}", 1000 * max(waits)


def queries(cluster, names):
    api, finished = cluster.api, names["finished"]
    yield "Cluster.jobs({finished})", typical_ms(lambda: api.jobs(finished))
    yield "Cluster.follow({finished})", typical_ms(lambda: list(api.follow(finished)))
    yield "Cluster.queue({user})", typical_ms(lambda: api.queue(names["user"]))
    yield "Cluster.queue()", typical_ms(api.queue)


def operations(cluster, names):
    def shoal_ms(*words):
        return 1000 * seconds(lambda: cluster.shoal(*words).check_returncode())

    def rebuild():
        sql(cluster, "DROP SCHEMA shoal CASCADE")
        eventually(lambda: cluster.attempt("sinfo -h -o %P").returncode == 0, PATIENCE_S)

    yield "shoal audit verify", shoal_ms("audit", "verify")
    yield "shoal backup", shoal_ms("backup", backup := cluster.folder / "backup")
    restore = f"{SHOAL} restore {backup} --dir {cluster.folder / 'restored'}"
    yield "shoal restore", 1000 * seconds(lambda: cluster.run(restore))
    yield "rebuilding Postgres", 1000 * seconds(rebuild)
    hand_back_nodes(cluster)
    yield "shoal down", shoal_ms("down")
    yield "shoal up", shoal_ms("up")


def hand_back_nodes(cluster):
    """To the real agent, which must then be given nothing to run."""
    cluster.conf.write_text(
        cluster.conf.read_text().replace("Default=YES", "Default=YES State=DOWN")
    )
    cluster.run("scontrol reconfigure; scancel -t R")
    eventually(lambda: time.sleep(0.2) or not cluster.run("squeue -ht R,CG -o %t"), PATIENCE_S)
    cluster.others.pop().kill()
    cluster.kill("agent")
    scale.settle(cluster)


def figures(nodes, users, jobs_each):
    with scale.cluster_of(POLICY + scale.listed(nodes)) as cluster:
        names = populate(cluster, nodes, users, jobs_each)
        for measure in (commands, beside_long_listings, queries, operations):
            yield from measure(cluster, names)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--size", type=float, default=1)
    size = parser.parse_args().size
    os.chdir("/")  # Jobs are submitted from a folder that every user can enter.
    small = dict(figures(nodes=6, users=10, jobs_each=20))
    print(f"{'small':>8} {'large':>8}")
    for name, large in figures(int(10_000 * size), int(1000 * size), jobs_each=100):
        print(f"{small[name]:8.0f} {large:8.0f}  {name}", flush=True)


if __name__ == "__main__":
    main()

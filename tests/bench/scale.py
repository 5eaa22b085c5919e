"""Large clusters, queues and histories, on the real bus, scheduler and Postgres.

    scale.py [--size FRACTION] [WORKLOAD ...]

Each workload has a cluster of its own, with the default settings.
"""

import argparse
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import shoal
from harness.bus import sql
from harness.cluster import Cluster, eventually, is_alive
from shoal_agent import tracker
from shoal_messages.queries import JobRow

SMALL = "NodeName=n[1-4] CPUs=16 RealMemory=64000\nPartitionName=main Nodes=ALL Default=YES\n"
PATIENCE_S = 900
FIRST_UID = 20_000
RACK = 100


def mixed(count):
    third = count // 3
    return f"""NodeName=n[1-{third}] CPUs=32 RealMemory=128000
NodeName=n[{third + 1}-{2 * third}] CPUs=64 RealMemory=512000
NodeName=n[{2 * third + 1}-{count}] CPUs=32 RealMemory=256000 Gres=gpu:4
PartitionName=main Nodes=ALL Default=YES DefMemPerCPU=1000
"""


def listed(count):
    """As a site that has grown writes it: a line for each node, and a partition for each rack."""
    nodes = (
        f"NodeName=n{n} CPUs={32 << n % 2} RealMemory={256_000 + n % 997} Gres=gpu:{n % 3 * 2} "
        f"Features=rack{n // RACK}\n"
        for n in range(1, count + 1)
    )
    racks = (
        f"PartitionName=rack{first // RACK} Nodes=n[{first + 1}-{min(first + RACK, count)}]\n"
        for first in range(0, count, RACK)
    )
    main = "PartitionName=DEFAULT DefMemPerCPU=1000\nPartitionName=main Nodes=ALL Default=YES\n"
    return "".join([*nodes, main, *racks])


@contextmanager
def cluster_of(conf):
    (folder := Path(tempfile.mkdtemp(prefix="shoal-bench-", dir="/var/tmp"))).chmod(0o755)
    cluster = Cluster(folder, conf, {})
    cluster.up()
    cluster.api = shoal.Cluster(cluster.root / "submit.sock")
    try:
        yield cluster
    finally:
        for process in cluster.others:
            process.kill()
        for part in cluster.paused:
            os.kill(cluster.pid(part), signal.SIGKILL)
        cluster.shoal("down")
        cluster.check_logs()
        shutil.rmtree(folder)


@contextmanager
def acting_as(uid):
    """The submit service takes a caller for its effective user. Only root can change that."""
    own = os.geteuid()
    os.seteuid(own or uid)
    try:
        yield
    finally:
        os.seteuid(own)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def times_ms(cluster, runs, command):
    name, *words = command.split()
    argv, quietly = (
        [cluster.root / "bin" / name, *words],
        {"stdout": subprocess.DEVNULL, "cwd": "/tmp"},
    )
    return sorted(
        1000 * seconds(lambda: subprocess.run(argv, check=True, **quietly)) for _ in range(runs)
    )


def median_ms(cluster, runs, command):
    return statistics.median(times_ms(cluster, runs, command))


def megabytes(*pids):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text().split() for pid in pids)
    return sum(int(words[words.index("Pss:") + 1]) for words in rollups) / 1024


def cpu_s(*pids):
    return sum(sum(map(int, tracker.stat_fields(pid)[11:13])) for pid in pids) / os.sysconf(
        "SC_CLK_TCK"
    )


def with_descendants(root):
    rows = subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True).splitlines()
    children = {}
    for pid, parent in (map(int, row.split()) for row in rows):
        children.setdefault(parent, []).append(pid)
    return [root, *tracker.below(children, root)]


def varied(count, command="true", seed=0, **fields):
    chance = random.Random(seed)
    for number in range(count):
        yield shoal.Batch(
            f"{command} {number}",
            cpus=chance.choice([1, 1, 2, 4, 8, 16]),
            minutes=chance.choice([5, 30, 60, 240, 1440, 2880]),
            memory_mb=chance.choice([500, 2000, 8000, 32000]),
            output=os.devnull,
            **fields,
        )


def settle(cluster):
    """Until Postgres has caught up, and the scheduler has nothing left to do."""
    eventually(lambda: cluster.attempt("sinfo -h -o %P").returncode == 0, PATIENCE_S)

    def is_quiet():
        before = cpu_s(*(pids := with_descendants(cluster.pid("scheduler"))[:1]))
        time.sleep(1)
        return cpu_s(*pids) - before < 0.1

    eventually(is_quiet, PATIENCE_S)


def drain(cluster):
    def is_empty():
        time.sleep(0.2)
        return cluster.attempt("squeue -h -o %t | head -1; echo $PIPESTATUS").stdout == "0\n"

    eventually(is_empty, PATIENCE_S)


def finish(cluster, jobs):
    """Polling a long queue would take a tenth of the machine, so that is left until the end."""
    cluster.api.wait(jobs[-1])
    drain(cluster)


def fill_nodes(cluster, nodes):
    cluster.submit(f"-N{nodes} --exclusive -t 7-0 -o /dev/null --wrap 'sleep 3000'")


def simulate_nodes(cluster, count):
    cluster.pause("agent")
    script = Path(__file__).with_name("nodes.py")
    argv = [sys.executable, script, cluster.root / "agent.json", cluster.folder / "spool"]
    cluster.others.append(subprocess.Popen([*argv, f"n[1-{count}]"], stdout=subprocess.PIPE))
    eventually(
        lambda: (
            time.sleep(1)
            or cluster.attempt("scontrol -o show nodes").stdout.count("OS=simulated") == count
        ),
        PATIENCE_S,
    )


def api(size):
    with cluster_of(SMALL) as cluster:
        batches = list(varied(int(50_000 * size), options=["--hold"]))
        yield "api_jobs_per_s", len(batches) / seconds(lambda: cluster.api.submit_many(batches))


def nodes(size):
    count, jobs = int(10_000 * size), int(50_000 * size)
    with cluster_of(mixed(count)) as cluster:
        simulate_nodes(cluster, count)
        array = f"-a 1-{jobs} -c 16 -t 5 -o /dev/null --wrap true"
        yield (
            "jobs_run_per_s",
            jobs / seconds(lambda: cluster.api.wait(f"{cluster.submit(array)}_{jobs}")),
        )
        drain(cluster)
        batches = list(varied(jobs))
        yield (
            "separate_jobs_run_per_s",
            jobs / seconds(lambda: finish(cluster, cluster.api.submit_many(batches))),
        )
        cluster.run("scontrol update PartitionName=main State=DOWN")
        waiting = cluster.api.submit_many(batches)
        opening = "scontrol update PartitionName=main State=UP"
        yield (
            "waiting_separate_jobs_run_per_s",
            jobs / seconds(lambda: (cluster.run(opening), finish(cluster, waiting))),
        )
        wide = f"-N{count} -t 5 -o /dev/null --wrap 'sleep 3000'"
        has_started_everywhere = cluster.others[0].stdout.readline
        yield (
            "widest_job_start_s",
            seconds(lambda: (cluster.submit(wide), has_started_everywhere())),
        )
        cluster.run("scancel --me")
        drain(cluster)
        cluster.submit(f"-a 1-{count} -c 24 -t 60 -o /dev/null --wrap 'sleep 3000'")
        settle(cluster)
        running = cluster.run("squeue -h -o '%i %t %N %S'")

        def reconnect():
            """A job on every node can end only once every agent is back."""
            cluster.kill("nats")
            eventually(lambda: cluster.attempt("scontrol ping").returncode == 0, PATIENCE_S)
            cluster.submit(f"-W -N{count} -t 5 -o /dev/null --wrap true")

        yield "reconnect_and_run_on_all_s", seconds(reconnect)
        assert cluster.run("squeue -h -o '%i %t %N %S'") == running


def site(size):
    """The rate of `nodes` with many users, fair share, limits, partitions and wider jobs."""
    count, users = int(10_000 * size), range(FIRST_UID, FIRST_UID + int(200 * size))
    weights = "PriorityWeightFairshare=10000\nPriorityWeightAge=1000\nPriorityWeightJobSize=100\n"
    with cluster_of(weights + listed(count)) as cluster:
        simulate_nodes(cluster, count)
        for first in users[::10]:
            names = ",".join(map(str, range(first, first + 10)))
            cluster.run(f"sacctmgr -i add account a{first} GrpTRES=cpu=20000")
            cluster.run(f"sacctmgr -i add user {names} account=a{first} MaxJobs=500")
        cluster.run("scontrol update PartitionName=main State=DOWN")
        shapes = ["-N1"] * 5 + ["-N2", "--gpus=1", "-Crack0"]
        for uid in users:
            with acting_as(uid):
                shape = shapes[uid % len(shapes)]
                waiting = cluster.api.submit_many(varied(100, seed=uid, options=[shape]))
        opening = "scontrol update PartitionName=main State=UP"
        took_s = seconds(lambda: (cluster.run(opening), finish(cluster, waiting)))
        yield "site_jobs_run_per_s", 100 * len(users) / took_s


def planning(size):
    """How long a submission waits, while the scheduler plans and the policy changes."""
    count = int(10_000 * size)
    with cluster_of(mixed(count)) as cluster:
        simulate_nodes(cluster, count)
        cluster.api.submit_many(varied(count, "sleep", options=["--exclusive"]))
        settle(cluster)
        submission = "sbatch -t 5 -o /dev/null --wrap sleep"
        times = times_ms(cluster, 500, submission)
        yield "sbatch_ms_with_no_queue", statistics.median(times)
        yield "sbatch_ms_with_no_queue_most", times[-1]
        cluster.api.submit_many(varied(10 * count, "sleep", seed=1))
        settle(cluster)
        times = times_ms(cluster, 200, submission)
        cluster.run("sacctmgr -i add qos urgent priority=10")
        times = sorted(times + times_ms(cluster, 300, submission))
        yield "sbatch_ms_while_planning", statistics.median(times)
        yield "sbatch_ms_while_planning_p99", times[len(times) * 99 // 100]
        yield "sbatch_ms_while_planning_most", times[-1]


def backlog(size):
    """A million jobs wait; then they are history, and a scheduler recovers."""
    with cluster_of(f"MinJobAge=2\n{SMALL}") as cluster:
        fill_nodes(cluster, 4)
        commands = {"sbatch": "sbatch -t 5 --wrap true", "squeue_one": "squeue -j 1"}
        idle = {name: median_ms(cluster, 50, command) for name, command in commands.items()}
        for user in range(1000):
            with acting_as(FIRST_UID + user):
                cluster.api.submit_many(varied(int(1000 * size), seed=user, name="old"))
        settle(cluster)
        yield "backlog_scheduler_mb", megabytes(cluster.pid("scheduler"))
        for name, command in commands.items():
            yield f"backlog_{name}_over_idle", median_ms(cluster, 50, command) / idle[name]
        yield "backlog_squeue_all_s", median_ms(cluster, 3, "squeue") / 1000
        yield "backlog_scancel_all_s", seconds(lambda: cluster.attempt("scancel -n old"))
        settle(cluster)
        cluster.api.submit_many(varied(int(100_000 * size)))
        settle(cluster)
        submit = partial(cluster.submit, "-t 5 --wrap true")
        yield "recovery_s", seconds(lambda: (cluster.kill("scheduler"), submit()))
        yield "recovered_scheduler_mb", (settle(cluster), megabytes(cluster.pid("scheduler")))[1]
        standby = cluster.serve("scheduler")
        eventually(lambda: "standing by" in cluster.log("other-scheduler"), PATIENCE_S)
        os.kill(cluster.pid("scheduler"), signal.SIGKILL)
        yield "takeover_s", seconds(submit)
        assert standby.poll() is None
        cluster.run("scancel --me")


def history(size):
    """One job's row is copied in Postgres, over a year and a thousand users."""
    count = int(5_000_000 * size)
    with cluster_of(SMALL) as cluster:
        cluster.run("sbatch -W -o /dev/null --wrap true; sacct")
        ago = f" - n::bigint * 365 * 86400 / {count}"
        changed = {"id": "n", "array_id": "n", "uid": "n % 1000"}
        changed |= {
            name: name + ago
            for name in ("submitted_at", "eligible_at", "started_at", "stopped_at", "ended_at")
        }
        columns = ", ".join(changed.get(name, name) for name in JobRow._fields)
        copies = f"SELECT {columns} FROM shoal.jobs, generate_series(2, {count}) n"
        sql(cluster, f"INSERT INTO shoal.jobs {copies}")
        command = "sacct -u 7 -S now-100days -E now-99days"
        assert cluster.run(f"{command} -n")
        yield "sacct_user_day_ms", median_ms(cluster, 20, command)


def polling(size):
    with cluster_of(SMALL) as cluster:
        fill_nodes(cluster, 4)
        cluster.api.submit_many(varied(int(1000 * size)))
        loop = "for _ in $(seq 10000); do [ -e stop ] && exit; squeue > /dev/null || exit 1; done"
        uids = range(FIRST_UID, FIRST_UID + 50) if os.geteuid() == 0 else [None] * 50
        surroundings = {
            "env": cluster.environment,
            "cwd": cluster.workdir,
            "start_new_session": True,
        }
        callers = [subprocess.Popen(["sh", "-c", loop], user=uid, **surroundings) for uid in uids]
        try:
            times = times_ms(cluster, 200, "sbatch --wrap true")
        finally:
            (cluster.workdir / "stop").touch()
        assert not any([caller.wait() for caller in callers])  # noqa: C419
        yield "polled_sbatch_ms", statistics.median(times)
        yield "polled_sbatch_ms_p99", times[len(times) * 99 // 100]
        cluster.run("scancel --me")


def endurance(size):
    """What is held after many real jobs, beside what was held after a few; and an idle node."""

    def held():
        time.sleep(25)  # Idle supervisors are dismissed, and finished jobs forgotten.
        cluster.run("sbatch -W -o /dev/null --wrap true")
        for part in ("submit", "scheduler", "agent", "accounting"):
            yield f"{part}_mb", megabytes(*with_descendants(cluster.pid(part)))
            yield f"{part}_descriptors", len(os.listdir(f"/proc/{cluster.pid(part)}/fd"))
        yield "spool_files", sum(1 for _ in (cluster.root / "spool").rglob("*"))

    def run(count):
        for _ in range(count // 2000):
            cluster.api.submit_many(varied(1000))
            cluster.submit("-W -a 1-1000 -o /dev/null --wrap true")
        drain(cluster)

    with cluster_of(f"MinJobAge=5\n{SMALL}") as cluster:
        run(10_000)
        yield from ((f"before_{name}", value) for name, value in held())
        run(int(200_000 * size))
        yield from ((f"after_{name}", value) for name, value in held())
        before = cpu_s(*(pids := with_descendants(cluster.pid("agent"))))
        time.sleep(30)
        yield "idle_agent_percent", 100 * (cpu_s(*filter(is_alive, pids)) - before) / 30


WORKLOADS = (api, nodes, site, planning, backlog, history, polling, endurance)


def main():
    workloads = {work.__name__: work for work in WORKLOADS}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--size", type=float, default=1)
    parser.add_argument("names", nargs="*", default=list(workloads))
    options = parser.parse_args()
    for name in options.names:
        for figure, value in workloads[name](options.size):
            print(f"{figure} {value:.4g}", flush=True)


if __name__ == "__main__":
    main()

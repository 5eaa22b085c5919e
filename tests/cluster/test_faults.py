"""The design's promises, with the real services killed, cut off and rolled back."""

import asyncio
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import asyncpg
import pytest

import shoal
from harness.bus import LossyLink, events, sql
from harness.cluster import LAB, SHOAL, UNTIL_GO, eventually, is_alive, supervisor_of
from shoal_bus.connection import connect
from shoal_bus.credentials import Credentials
from shoal_bus.log import Log
from shoal_bus.snapshots import Snapshots
from shoal_bus.subjects import SNAPSHOTS, Role
from shoal_messages.events import Checkpoint

PARTS = ("submit", "scheduler", "agent", "accounting", "nats", "postgres")
EVERYTHING = "sacct -aDP -o JobID,State,ExitCode,Submit,Start,End,NodeList,TotalCPU; sinfo -Nl -h"


def test_no_job_is_lost_or_run_twice_as_each_part_is_killed_in_turn(start):
    cluster, stop, printed, unseen = start(), Event(), {}, []
    steady = cluster.submit(f"-p ialab --wrap 'echo began >> steady; {UNTIL_GO}; exit 7'")
    cluster.read("steady")

    def keep_submitting(first):
        for number in range(first, 3000, 2):
            script = f"echo {number} $SLURM_JOB_ID >> ran; exit {number % 5}"
            job = cluster.submit(f"-o /dev/null -J {number} --wrap '{script}'")
            printed[number] = job
            listed = cluster.attempt(f"sacct -nPX -o JobID -j {job}")
            unseen.extend([job] * (listed.returncode == 0 and listed.stdout.strip() != job))
            if stop.is_set():
                return

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(keep_submitting, first) for first in (0, 1)]
        try:
            for part in PARTS * 2:
                cluster.kill(part)
                enough = len(printed) + 10
                eventually(lambda n=enough: len(printed) > n or any(w.done() for w in workers))
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None, None]
    assert cluster.state(steady) == "RUNNING"
    cluster.go()
    eventually(lambda: not cluster.run("squeue -h"))

    assert not unseen
    assert sorted(cluster.read("ran").splitlines()) == sorted(
        f"{n} {j}" for n, j in printed.items()
    )
    recorded = cluster.run("sacct -nPXD -o JobID,JobName,ExitCode").splitlines()
    expected = [f"{job}|{number}|{number % 5}:0" for number, job in printed.items()]
    assert sorted(recorded) == sorted([f"{steady}|wrap|7:0", *expected])
    assert cluster.read("steady") == "began"


def test_jobs_and_history_outlast_down_and_up_with_their_true_ends(start):
    cluster = start()
    script = f"echo $$ > pid; {UNTIL_GO}; date +%s > end; exit 3"
    running = cluster.submit(f"--wrap '{script}'")
    waiting = cluster.submit(f"-d afterany:{running} --wrap 'echo next'")
    pid = int(cluster.read("pid"))
    with cluster.spawn(f"sbatch -W -d afterany:{waiting} --wrap 'exit 4'", text=True) as waiter:
        assert waiter.stdout.readline().startswith("Submitted")
        assert cluster.shoal("down").returncode == 0
        assert cluster.shoal("status").returncode == 3
        cluster.go()
        eventually(lambda: not is_alive(pid))
        ended = int(cluster.read("end"))
        eventually(lambda: time.time() > ended + 3)
        cluster.up()
        assert (waiter.wait(), waiter.stdout.read()) == (4, "")
    assert cluster.finish(running) == "FAILED|3:0"
    recorded = cluster.run(f"SLURM_TIME_FORMAT=%s sacct -nPX -o End -j {running}")
    assert ended <= int(recorded) < ended + 3
    assert cluster.read(f"slurm-{waiting}.out") == "next"


def test_a_lost_reply_is_asked_for_again_and_submits_one_job(start):
    cluster = start()
    link, socket = LossyLink(cluster.nats_url("submit")), cluster.folder / "second.sock"
    submit = cluster.serve("submit", SHOAL_NATS_URL=link.url, SHOAL_SOCKET=str(socket))
    eventually(socket.exists)
    link.lose = b"\xa3job"  # The first key of an Answer, in MessagePack.
    sbatch = SHOAL.with_name("sbatch")
    job = cluster.run(f"SHOAL_SOCKET={socket} {sbatch} --parsable -H --wrap true")
    submit.terminate()
    assert (link.lost, submit.wait()) == (1, 0)
    assert cluster.run("squeue -h -o %i") == job


def test_an_agent_leaves_a_server_that_has_fallen_silent(lab, monkeypatch):
    monkeypatch.setattr("shoal_bus.connection._QUIET_S", 0.1)
    monkeypatch.setattr("shoal_bus.connection._PONG_PATIENCE_S", 0.1)

    async def story():
        async with connect(Credentials(lab.nats_url("agent")), Role.AGENT) as bus:
            bus.on_reconnect.append((is_back := asyncio.Event()).set)
            with lab.stopped("nats"):
                while bus.client.is_connected:
                    await asyncio.sleep(0.02)
                monkeypatch.undo()
                is_back.clear()
            await is_back.wait()
            await bus.client.flush()
            return bus.client.stats["reconnects"]

    assert asyncio.run(asyncio.wait_for(story(), 30)) >= 1


def test_a_command_that_cannot_learn_its_outcome_says_so_and_does_not_run_later(start):
    cluster = start()
    with cluster.stopped("scheduler"):
        done = cluster.attempt("sbatch --wrap true")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Socket timed out" in done.stderr
    assert "not known whether this took effect" in done.stderr
    cluster.run("scontrol ping")
    assert cluster.run("squeue -h -t all") == ""


def test_a_query_that_cannot_be_answered_fails_and_prints_no_list(start):
    cluster = start()
    with cluster.stopped("accounting"):
        done = cluster.attempt("squeue")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("slurm_load_jobs error: Unable to contact slurm controller")


def test_the_projections_are_rebuilt_from_the_log(start):
    cluster = start()
    cluster.attempt("sbatch -W -a 1-20 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'")
    cluster.run("scontrol update node=n03 state=drain reason=fan; sbatch -b now+1day --wrap true")
    before, queue = cluster.run(EVERYTHING), cluster.run("squeue -ho %i --at now")
    sql(cluster, "DROP SCHEMA shoal CASCADE")
    assert cluster.run(EVERYTHING) == before
    assert cluster.run("squeue -ho %i --at now") == queue != ""
    sql(cluster, "DROP DATABASE shoal WITH (FORCE)", database="postgres")
    assert cluster.run(EVERYTHING) == before
    cluster.shoal("down")
    shutil.rmtree(cluster.root / "pg")
    cluster.up()
    assert cluster.run(EVERYTHING) == before


def test_accounting_builds_its_tables_without_asking_for_a_snapshot(start):
    """On a first start their stream is still being made, and to ask could crash the server."""
    cluster = start()
    job = cluster.submit("-H --wrap true")
    cluster.pause("scheduler")
    as_operator(cluster, lambda bus: bus.client.jetstream().delete_stream(SNAPSHOTS))
    sql(cluster, "DROP SCHEMA shoal CASCADE")
    assert cluster.run(f"sacct -nPX -o JobID -j {job}") == job


def test_accounting_stops_when_told_in_the_middle_of_a_large_write(start):
    cluster = start()
    api = shoal.Cluster(cluster.root / "submit.sock")
    jobs = api.submit_many([shoal.Batch("true", options=["--hold"])] * 2000)
    cluster.run("squeue")

    async def stop_it_at_a_locked_row():
        holder = await asyncpg.connect(cluster.setting("POSTGRES_URL"))
        await holder.execute(f"BEGIN; SELECT FROM shoal.jobs WHERE id = {jobs[100]} FOR UPDATE")
        cluster.conf.write_text(f"{LAB}PriorityWeightJobSize=1\n")
        cluster.run("scontrol reconfigure")  # Every waiting job's row is written again.
        while not await holder.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.02)
        cluster.kill("accounting", signal.SIGTERM)
        await holder.close()

    asyncio.run(stop_it_at_a_locked_row())
    assert len(api.queue()) == len(jobs)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("position = position + 100", "ahead of the log"), ("digest = 'other'", "disagrees with")],
)
def test_accounting_stops_if_its_checkpoint_is_not_in_the_log(start, change, complaint):
    cluster = start()
    sql(cluster, f"UPDATE shoal.checkpoint SET {change}")
    os.kill(cluster.pid("accounting"), signal.SIGKILL)
    eventually(lambda: complaint in cluster.shoal("status").stdout)
    assert cluster.shoal("status").returncode == 1


def as_operator(cluster, work):
    async def run():
        async with connect(Credentials(cluster.nats_url()), Role.OPERATOR) as bus:
            return await work(bus)

    return asyncio.run(run())


@contextmanager
def rolled_back(cluster, stored):
    """On leaving, NATS restarts with this part of its store as it was on entering."""
    stored, older = cluster.root / "store" / stored, cluster.folder / "older"
    with cluster.stopped("nats"):
        shutil.copytree(stored, older)
    yield
    cluster.pause("nats")  # Or it could write into the older store.
    stored.rename(cluster.folder / "newer")
    older.rename(stored)
    cluster.kill("nats")


def test_every_service_stops_if_the_log_is_rolled_back_under_it(start):
    cluster = start()
    with rolled_back(cluster, "."):
        cluster.submit(f"--wrap 'echo $$ > pid; {UNTIL_GO}'")
        pid = int(cluster.read("pid"))
        cluster.run("squeue")
    eventually(lambda: cluster.shoal("status").stdout.count("ahead of the log") == 2)

    # The leader may have noted its head before it stopped, and no other would then lead.
    as_operator(cluster, lambda bus: Snapshots(bus).note_head(Checkpoint()))
    cluster.serve("scheduler")
    eventually(lambda: "stopped: the agent" in cluster.shoal("status").stdout)
    assert is_alive(pid)
    cluster.go()


def test_a_new_scheduler_does_not_lead_on_a_log_that_has_lost_its_end(start):
    cluster = start()
    with rolled_back(cluster, "jetstream/SHOAL/streams/LOG"):
        cluster.submit("-H --wrap true")
        head = as_operator(cluster, lambda bus: Log(bus).head())
        eventually(lambda: as_operator(cluster, lambda bus: Snapshots(bus).noted_head()) >= head)
    assert cluster.serve("scheduler").wait() == 78
    assert "an earlier scheduler is at position" in cluster.log("other-scheduler")


@pytest.mark.parametrize("launcher", ["", "srun"])
@pytest.mark.parametrize("victim", ["supervisor", "forker"])
def test_a_killed_supervisor_or_forker_takes_the_processes_with_it(lab, launcher, victim):
    (lab.workdir / "work.sh").write_text("setsid sleep 300 & echo $! $$ $PPID > pids; wait")
    job = lab.submit(f"--no-requeue --wrap 'exec {launcher} sh work.sh'")
    sleeper, task, forker = map(int, lab.read("pids").split())
    os.kill(forker if victim == "forker" else supervisor_of(task), signal.SIGKILL)
    assert lab.finish(job, "State") == "NODE_FAIL"
    eventually(lambda: not is_alive(sleeper) and not is_alive(task))


def test_each_event_names_its_actor_and_the_trace_of_the_command(start):
    cluster, trace_id = start(), "0af7651916cd43dd8448eb211c80319c"
    traced = {"TRACEPARENT": f"00-{trace_id}-b7ad6b7169203331-01", "TOKEN": "hunter2"}
    cluster.run("sbatch -W --wrap 'echo swordfish'", env=traced)
    about_the_job = [event for event in events(cluster) if event["type"].startswith("job")]
    assert [(event["type"], event["actor"].partition(":")[0]) for event in about_the_job] == [
        ("job.submitted", "user"),
        ("job.started", "scheduler"),
        ("job.script_exited", "node"),
        ("jobs.ending", "node"),
        ("job.node_vacated", "node"),
    ]
    assert all(trace_id in event["trace"] for event in about_the_job)
    assert "hunter2" not in (text := str(events(cluster)))
    assert "swordfish" not in text


def test_a_cancellation_that_comes_with_a_reply_is_not_lost(lab):
    async def cancel_at_each_round(bus):
        async def keep_asking():
            for _ in range(200):
                await Log(bus).end()

        for rounds in range(300):
            asking = asyncio.create_task(keep_asking())
            for _ in range(rounds % 60):
                await asyncio.sleep(0)
            asking.cancel()
            await asyncio.wait([asking])
            assert asking.cancelled()

    as_operator(lab, cancel_at_each_round)

"""Standbys, snapshots, several instances, and upgrades of one service at a time."""

import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import shoal
from harness.bus import change_log, events, log_messages, sql
from harness.cluster import LAB, REPOSITORY, UNTIL_GO, eventually, faketime
from shoal_agent import tracker


@contextmanager
def under_load(cluster):
    """Every command must succeed, and every job must run once. Yields a wait for more of them."""
    stop, printed = Event(), []

    def keep_submitting():
        while not stop.is_set() and len(printed) < 5000:
            job = cluster.submit("-o /dev/null --wrap 'srun printenv SLURM_JOB_ID >> ran'")
            assert cluster.run(f"sacct -nPX -o JobID -j {job}") == job
            printed.append(job)

    def go_on():
        enough = len(printed) + 6
        eventually(lambda: len(printed) > enough or any(each.done() for each in workers))

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(keep_submitting) for _ in range(2)]
        try:
            go_on()
            yield go_on
            go_on()
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None, None]
    eventually(lambda: not cluster.run("squeue -h -n wrap"), timeout_s=90)
    assert sorted(cluster.read("ran").split()) == sorted(printed)
    assert cluster.run("sacct -nPXD --name=wrap -o State").split() == ["COMPLETED"] * len(printed)


def standby(cluster, **settings):
    before = cluster.log("other-scheduler").count("standing by")
    process = cluster.serve("scheduler", **settings)
    eventually(lambda: cluster.log("other-scheduler").count("standing by") > before)
    return process


def terms(cluster):
    return [event["term"] for event in events(cluster) if event["type"] == "scheduler.started"]


def test_commands_in_flight_succeed_as_standbys_take_over_from_killed_leaders(start):
    cluster = start()
    with under_load(cluster) as go_on:
        others = [standby(cluster), standby(cluster)]
        go_on()
        assert len(terms(cluster)) == 1
        cluster.kill("scheduler")
        with cluster.stopped("scheduler"):  # Or the keeper's new one could win against them.
            go_on()
        for process in others:
            process.kill()
            go_on()
    assert len(terms(cluster)) >= 3


def test_a_paused_leader_that_wakes_cannot_write_and_stands_by(start):
    cluster = start()
    running = cluster.submit(
        f"-J steady --wrap 'trap \"echo got >> got\" USR1; echo > up; {UNTIL_GO}'"
    )
    cluster.read("up")
    other = standby(cluster)
    with under_load(cluster) as go_on:
        with cluster.stopped("scheduler") as paused:  # It wakes to those same requests.
            cluster.run(f"scancel -b -s USR1 {running}")
            go_on()
        eventually(lambda: "standing by" in cluster.log("scheduler"))
        assert "no longer leading" in cluster.log("scheduler")
        other.kill()
    assert (cluster.pid("scheduler"), len(terms(cluster))) == (paused, 3)
    assert cluster.read("got") == "got"
    assert cluster.shoal("audit", "verify").returncode == 0


def test_a_signal_for_an_agent_that_is_away_is_delivered_once_it_is_back(start):
    cluster = start()
    job = cluster.submit(f"--wrap 'trap \"echo got >> got\" USR1; echo > up; {UNTIL_GO}'")
    cluster.read("up")
    cluster.pause("agent")
    cluster.run(f"scancel -b -s USR1 {job}")
    cluster.kill("agent")
    cluster.read("got")
    cluster.kill("agent")
    cluster.run("srun true")
    cluster.go()
    assert (cluster.finish(job), cluster.read("got")) == ("COMPLETED|0:0", "got")


def test_a_standby_with_another_file_leaves_the_configuration_alone(start, folder):
    cluster = start()
    (stale := folder / "stale.conf").write_text("NodeName=x\nPartitionName=p Nodes=x\n")
    before = cluster.run("sinfo -Nho %N")
    standby(cluster, SHOAL_CONF=str(stale))
    with cluster.stopped("scheduler"):
        cluster.run("sbatch -W --wrap true")
    assert cluster.run("sinfo -Nho %N") == before


def test_several_accounting_instances_share_one_database(start):
    cluster = start()
    others = [cluster.serve("accounting") for _ in range(2)]
    with under_load(cluster) as go_on:
        sql(cluster, "DROP SCHEMA shoal CASCADE")
        go_on()
        cluster.kill("accounting")
        go_on()
        others[0].terminate()
    assert others[1].poll() is None


def test_a_change_to_many_jobs_is_seen_whole_whichever_instance_writes_it(start):
    cluster = start()
    cluster.serve("accounting")
    api = shoal.Cluster(cluster.root / "submit.sock")
    api.submit_many([shoal.Batch("true", options=["--hold"])] * 1234)
    assert cluster.run("squeue -h -o %T").split() == ["PENDING"] * 1234
    assert cluster.run("scancel --me; sacct -nX -o State").split() == ["CANCELLED+"] * 1234


def test_a_request_of_several_turns_is_answered_when_it_is_done(start):
    cluster = start()
    api = shoal.Cluster(cluster.root / "submit.sock")
    api.submit_many([shoal.Batch("true", options=["--hold"])] * 6000)
    assert cluster.run("scancel --me; squeue -h") == ""
    kinds = [event["type"] for event in events(cluster)]
    assert (kinds.count("request.begun"), kinds.count("request.advanced")) == (1, 5)


def test_services_start_from_a_snapshot_and_never_read_the_log_before_it(start):
    cluster = start(SHOAL_SNAPSHOT_KB="4")
    first = cluster.submit("-W -a 1-40 -o /dev/null --wrap true")
    running = cluster.submit(f"--wrap 'echo > up; srun sh -c \"{UNTIL_GO}\"'")
    cluster.read("up")
    waiting = cluster.submit(f"-a 1-3 -d afterok:{first}_7:{running} --wrap true")

    def has_snapshot_past(position):
        cluster.run(f"scontrol hold {waiting}; scontrol release {waiting}")
        lines = map(json.loads, cluster.log("scheduler").splitlines())
        return any("bytes" in line and line["position"] > position for line in lines)

    end = len(log_messages(cluster))
    eventually(lambda: has_snapshot_past(end))
    before = cluster.run("squeue -t all -o '%i %T %r %E %N'")
    change_log(cluster, max_msgs=len(log_messages(cluster)) - 1)  # Its start is dropped.
    change_log(cluster, max_msgs=-1)
    for part in ("scheduler", "accounting"):
        cluster.kill(part)
    assert cluster.run("squeue -t all -o '%i %T %r %E %N'") == before
    cluster.go()
    assert cluster.finish(waiting).split() == ["COMPLETED|0:0"] * 3


def newer_build(folder):
    """Adds a field to an event, a request and an order, and a type of event."""
    for top in ("libs", "services"):
        shutil.copytree(REPOSITORY / top, folder / "newer", dirs_exist_ok=True)
    for name, pattern, addition in (
        ("shoal_messages/jobs.py", r"    submit_session: .*\n", '    colour: str = ""\n'),
        ("shoal_submit/gathering.py", r"        submit_session=.*\n", '        colour="teal",\n'),
        (
            "shoal_messages/events.py",
            r"    id: int\n    error: str.*\n",
            '\n\nclass JobGreeted(BaseEvent, tag="job.greeted"):\n    job: int\n',
        ),
        ("shoal_messages/events.py", r"    \| MailSettled\n", "    | JobGreeted\n"),
        (
            "shoal_state/on_cluster.py",
            r"    del state.outbox.*\n",
            "\n\n@rule\ndef _greeted(state: State, event: e.JobGreeted, at: float) -> None:\n"
            "    assert event.job in state.jobs\n",
        ),
        (
            "shoal_scheduler/decisions/submitting.py",
            r"    books.emit\(e.JobSubmitted.*\n",
            "    books.emit(e.JobGreeted(job))\n",
        ),
    ):
        path = folder / "newer" / name
        text, count = re.subn(
            pattern, lambda found, more=addition: found[0] + more, path.read_text()
        )
        assert count == 1, name
        path.write_text(text)
    return folder / "newer"


def test_each_service_is_upgraded_in_turn_while_jobs_run(start, folder):
    (release := folder / "release").symlink_to(folder / "nothing yet")
    cluster, newer = start(PYTHONPATH=str(release)), newer_build(folder)
    subprocess.run([sys.executable, "-m", "compileall", "-q", newer], check=True)
    steady = cluster.submit(
        f"-J steady --wrap 'srun sh -c \"echo began >> steady; {UNTIL_GO}\"; exit 7'"
    )
    cluster.read("steady")
    with under_load(cluster) as go_on:
        release.unlink()
        release.symlink_to(newer)
        for part in ("accounting", "agent", "submit", "scheduler"):
            cluster.kill(part, signal.SIGTERM)
            go_on()
    cluster.go()
    assert (cluster.finish(steady), cluster.read("steady")) == ("FAILED|7:0", "began")
    greeted = cluster.shoal("events", "--type", "job.greeted").stdout.splitlines()
    assert len(greeted) >= 6
    assert any(event.get("spec", {}).get("colour") == "teal" for event in events(cluster))

    older = cluster.serve("scheduler", PYTHONPATH="")
    assert older.wait() == 78
    assert "written by a newer Shoal" in cluster.log("other-scheduler")


def test_an_instance_without_postgres_fails_no_query_that_another_can_answer(start):
    cluster = start()
    cluster.serve("accounting", SHOAL_POSTGRES_URL=f"postgresql:///none?host={cluster.folder}")
    eventually(lambda: "cannot project" in cluster.log("other-accounting"))
    cluster.run("set -e; for _ in $(seq 40); do squeue; done")


def test_queries_fail_together_while_postgres_is_silent(start):
    cluster = start()
    cluster.run("squeue")
    listed = subprocess.check_output(["pgrep", "-P", str(postgres := cluster.pid("postgres"))])
    tracker.send(pids := [postgres, *map(int, listed.split())], signal.SIGSTOP)
    try:
        done = cluster.attempt("for _ in $(seq 30); do squeue & done; wait")
    finally:
        tracker.send(pids, signal.SIGCONT)
    assert (done.stdout, done.stderr.count("Postgres: it does not answer")) == ("", 30), done.stderr
    eventually(lambda: cluster.attempt("squeue").returncode == 0)


def test_a_step_of_the_leaders_clock_ends_no_step(start, folder):
    (ahead := folder / "ahead").write_text("+0")
    cluster = start()
    faked = {"FAKETIME_NO_CACHE": "1", "DONT_FAKE_MONOTONIC": "1", "LD_PRELOAD": str(faketime())}
    standby(cluster, FAKETIME_TIMESTAMP_FILE=str(ahead), **faked)
    cluster.pause("scheduler")
    with cluster.spawn(f"srun sh -c 'echo > up; {UNTIL_GO}'") as srun:
        cluster.read("up")
        (folder / "new").write_text("+600")
        (folder / "new").replace(ahead)
        cluster.run("sbatch -W --wrap true")
        cluster.go()
        assert srun.wait() == 0


def test_changes_to_other_nodes_do_not_keep_a_silent_one_up(start):
    cluster = start(f"SlurmdTimeout=2\n{LAB}")
    cluster.pause("agent")
    command = "scontrol update node=n02 state=down reason=fan; sinfo -hn n01 -p normal -o %t"
    eventually(lambda: cluster.run(command) == "down*")


def test_a_script_that_starts_a_step_during_an_outage_waits_for_its_end(start):
    cluster = start()
    job = cluster.submit(f"--wrap 'echo > up; {UNTIL_GO}; echo > asking; srun true'")
    cluster.read("up")
    cluster.pause("nats")
    cluster.go()
    cluster.read("asking")
    assert cluster.attempt("sbatch --wrap true").returncode == 1
    assert cluster.attempt("timeout 1 squeue").returncode == 124
    cluster.kill("nats")
    assert cluster.finish(job) == "COMPLETED|0:0"

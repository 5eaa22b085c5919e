"""What is kept and what is thrown away: backups, stored formats, scripts and the spool."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from harness.bus import sql
from harness.cluster import LAB, UNTIL_GO, Cluster, eventually
from shoal_accounting import schema
from shoal_bus.connection import connect
from shoal_bus.credentials import Credentials
from shoal_bus.payloads import Payloads
from shoal_bus.subjects import Role
from shoal_messages.events import FORMAT_VERSION

SAMPLES = Path(__file__).parents[1] / "formats"
HISTORY = (
    "TZ=UTC sacct -aDP -S 2020-01-01 -o JobID,JobName,State,ExitCode,Submit,Start,End,NodeList"
)


def restored(folder, backup):
    (folder / "second").mkdir()
    cluster = Cluster(folder / "second", LAB, {})
    done = cluster.shoal("restore", backup)
    assert done.returncode == 0, done.stderr
    return cluster


def test_a_backup_of_a_cluster_in_use_is_restored_whole(start, folder):
    cluster = start()
    cluster.run("sacctmgr -i add account physics; srun true; sbatch -W -a 1-3 --wrap true")
    held = cluster.submit("-H --wrap 'echo $SECRET'", env={"SECRET": "kept"})
    running = cluster.submit(f"--wrap 'echo $SLURM_RESTART_COUNT >> runs; {UNTIL_GO}'")
    cluster.read("runs")
    view = f"sacctmgr -n show account; {HISTORY} -s CD,PD -E now; sinfo -Nho '%N %P'"
    before = cluster.run(view)
    backup = folder / "backup"
    assert cluster.shoal("backup", backup).returncode == 0
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "exists already" in cluster.shoal("backup", backup).stderr
    assert "already has a log" in cluster.shoal("restore", backup).stderr
    cluster.empty_the_queue()
    cluster.shoal("down")
    assert cluster.shoal("backup", folder / "when down").returncode == 0

    with restored(folder, backup) as second:
        assert set(second.run(view).splitlines()) >= set(before.splitlines()[:-1]) - {
            line for line in before.splitlines() if line.startswith(running)
        }
        second.run(f"scontrol release {held}")
        assert cluster.read(f"slurm-{held}.out") == "kept"
        cluster.go()
        second.finish(running)
        assert second.run(f"sacct -nPXD -o State -j {running}").split() == [
            "NODE_FAIL",
            "COMPLETED",
        ]
        assert int(second.submit("-H --wrap true")) == int(running) + 1


def test_a_damaged_backup_is_refused_before_anything_is_made(folder):
    whole = (SAMPLES / "log-1.backup").read_bytes()
    cluster = Cluster(folder, LAB, {})
    for damaged in (whole[: len(whole) // 2], whole[:200] + b"x" + whole[201:], b""):
        (folder / "backup").write_bytes(damaged)
        assert "is not a whole backup" in cluster.shoal("restore", folder / "backup").stderr
    assert not cluster.root.exists()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_log_of_each_version_opens_whole(folder, version):
    with restored(folder, SAMPLES / f"log-{version}.backup") as cluster:
        assert cluster.run(HISTORY) + "\n" == (SAMPLES / f"log-{version}.sacct").read_text()
        assert "echo sample" in cluster.run("sacct -B -j 1000000")


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_stored_schema_of_each_version_opens(folder, version):
    with restored(folder, SAMPLES / "log-1.backup") as cluster:
        before = cluster.run(HISTORY)
        cluster.pause("accounting")
        sql(cluster, "DROP SCHEMA shoal CASCADE;" + (SAMPLES / f"schema-{version}.sql").read_text())
        builds = cluster.log("accounting").count("building the projections")
        cluster.kill("accounting")
        assert cluster.run(HISTORY) == before
        cluster.run("srun true; sacct")
        rebuilt = cluster.log("accounting").count("building the projections") > builds
        assert rebuilt == (version < schema.VERSION)


def test_a_newer_schema_is_left_alone(start):
    cluster = start()
    sql(cluster, "UPDATE shoal.checkpoint SET version = version + 1")
    os.kill(cluster.pid("accounting"), 9)
    eventually(lambda: "the Postgres schema has version" in cluster.shoal("status").stdout)


def test_old_scripts_are_swept_except_those_that_are_needed(start):
    cluster = start()
    jobs = [cluster.submit(f"-H --wrap 'echo {n}'") for n in range(6)]
    cut = time.time()
    jobs.append(cluster.submit("-H --wrap 'echo new'"))

    async def sweep():
        credentials = Credentials(cluster.nats_url("scheduler"))
        async with connect(credentials, Role.SCHEDULER) as bus:
            await Payloads(bus).sweep(cut, needed={3, 5})

    asyncio.run(sweep())
    kept = [
        "echo" in cluster.attempt(f"scontrol write batch_script {job} -").stdout for job in jobs
    ]
    assert kept == [False, False, True, False, True, False, True]


def test_the_spool_is_empty_once_jobs_have_ended(start):
    cluster = start()
    cluster.run("sbatch -W -a 1-8 --wrap 'srun true'; srun -N2 true")
    spool = cluster.root / "spool"
    eventually(lambda: not [*spool.glob("attempts/*"), *spool.glob("scripts/*")])


def test_a_restored_cluster_that_is_given_no_file_keeps_the_logs_configuration(folder):
    cluster = restored(folder, SAMPLES / "log-1.backup")
    try:
        assert cluster.shoal("up").returncode == 0
        assert "was given no slurm.conf" in cluster.attempt("scontrol reconfigure").stderr
        assert cluster.run("sinfo -hR -o %E") == "fan"
    finally:
        cluster.shoal("down")

"""A real cluster whose agent has a cgroup."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from harness.cluster import UNTIL_GO, Cluster, eventually, is_alive
from nvml import mock
from nvml.mock import UUIDS

CONF = """KillWait=2
DefMemPerCPU=200
NodeName=n1 CPUs=2 RealMemory=1000 Gres=gpu:3
PartitionName=main Nodes=ALL Default=YES
"""
# The host's fourth card is not the cluster's to give.
GRES_CONF = "Name=gpu File=/dev/nvidia[2,0,1]\n"
OPENABLE = "for file in /dev/nvidia?; do true 2>&- < $file && echo $file; done; true"


def hog(megabytes):
    return f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 status=none"


def children(folder):
    return [each for each in folder.iterdir() if each.is_dir()]


@pytest.fixture(scope="module")
def shared(module_unit, gpu_files):
    """One for all the tests, as it is slow to start under emulation."""
    folder, cgroup = Path(tempfile.mkdtemp(dir="/var/tmp")), module_unit("sleep", "infinity")
    folder.chmod(0o755)
    (folder / "gres.conf").write_text(GRES_CONF)
    with Cluster(folder, CONF, {"SHOAL_CGROUP": str(cgroup)} | mock.build(folder)) as cluster:
        yield cluster, cgroup / "jobs"
    shutil.rmtree(folder)


@pytest.fixture
def jobs(shared):
    return shared[1]


@pytest.fixture
def cluster(shared, jobs):
    """Whatever a test does, no cgroup may outlast its job."""
    shared[0].fresh_workdir()
    yield shared[0]
    shared[0].empty_the_queue()
    assert children(jobs) == []


def script(cluster, text):
    (cluster.workdir / "job.sh").write_text(f"#!/bin/sh\n{text}\n")
    return "job.sh"


def test_a_job_over_its_memory_is_told_the_limit_and_the_peak(cluster):
    job = cluster.submit(f"--mem=60 -e errors --wrap '{hog(200)}'", user="alice")
    assert cluster.finish(job, "State") == "OUT_OF_MEMORY"
    assert "the limit is 60 MB, and it reached 60 MB" in cluster.read("errors")


def test_a_step_over_its_memory_fails_and_the_job_goes_on(cluster):
    text = f"srun --mem=40 {hog(100)}; srun {hog(100)}"
    job = cluster.submit(f"--mem=300 {script(cluster, text)}", user="alice")
    assert cluster.finish(job) == "COMPLETED|0:0"
    states = cluster.run(f"sacct -nP -o JobID,State -j {job}").split()
    assert states[-2:] == [f"{job}.0|OUT_OF_MEMORY", f"{job}.1|COMPLETED"]


def test_srun_alone_says_that_it_ran_out_of_memory(cluster):
    done = cluster.attempt(f"srun --mem=40 {hog(100)}", user="alice")
    assert done.returncode
    assert "out of memory" in done.stderr.lower()


def test_page_cache_is_not_held_against_a_job(cluster):
    text = "dd if=/dev/zero of=big bs=1M count=200 && cat big > /dev/null"
    job = cluster.submit(f"--mem=40 {script(cluster, text)}", user="alice")
    assert cluster.finish(job) == "COMPLETED|0:0"
    peak = cluster.run(f"sacct -nP --units=M -o MaxRSS -j {job}.batch")
    assert float(peak.removesuffix("M")) < 20


def test_jobs_side_by_side_cannot_reach_each_others_cpus(cluster):
    text = f"taskset -c 0,1 grep Cpus_allowed_list /proc/self/status; {UNTIL_GO}"
    for name in "ab":
        cluster.submit(f"-o {name} {script(cluster, text)}", user="alice")
    assert sorted(cluster.read(name).split()[1] for name in "ab") == ["0", "1"]


def test_a_job_can_open_only_the_gpus_that_it_was_given(cluster):
    text = f"echo $CUDA_VISIBLE_DEVICES $({OPENABLE}); {UNTIL_GO}"
    for name, gpus in (("a", 1), ("b", 2)):
        cluster.submit(f"-o {name} --gpus={gpus} {script(cluster, text)}", user="alice")
    assert cluster.read("a") == f"{UUIDS[2]} /dev/nvidia2"
    assert cluster.read("b") == f"{UUIDS[0]},{UUIDS[1]} /dev/nvidia0 /dev/nvidia1"


def test_a_step_can_open_only_its_own_gpus(cluster):
    assert cluster.run(f"srun sh -c '{OPENABLE}'", user="alice") == ""
    step = f"salloc --gpus=3 srun --gpus=1 sh -c '{OPENABLE}'"
    assert cluster.run(step, user="alice") == "/dev/nvidia2"


def test_nothing_outlives_a_job(cluster):
    text = "setsid sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 999' &\n" + UNTIL_GO
    job = cluster.submit(script(cluster, text), user="alice")
    daemon = int(cluster.read("pid"))
    cluster.go()
    assert cluster.finish(job) == "COMPLETED|0:0"
    assert not is_alive(daemon)


def test_nothing_outlives_a_job_whose_supervisor_was_killed(cluster):
    job = cluster.submit(script(cluster, "echo $PPID $$ > pids; exec sleep 999"), user="alice")
    supervisor, task = map(int, cluster.read("pids").split())
    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: not is_alive(task))
    cluster.run(f"scancel {job}")


def test_a_job_stays_confined_through_a_restart_of_the_agent(cluster, jobs):
    text = f"echo > started; {UNTIL_GO}; srun sh -c '{OPENABLE}' > opened; {hog(300)}"
    job = cluster.submit(f"--mem=100 --gpus=1 {script(cluster, text)}", user="alice")
    cluster.read("started")
    cluster.kill("agent")
    newcomer = cluster.run("srun cat /proc/self/cgroup", user="bob")
    assert Path("/sys/fs/cgroup" + newcomer.removeprefix("0::")).is_relative_to(jobs)
    cluster.go()
    assert cluster.read("opened") == "/dev/nvidia2"
    assert cluster.finish(job, "State") == "OUT_OF_MEMORY"

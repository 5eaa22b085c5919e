"""KILL leaves the page cache in place, so it says nothing of syncing. These cut the power."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.cluster import LAB, SHOAL, Cluster, needs_root

pytestmark = needs_root


@contextmanager
def mounted(*arguments):
    """The last argument is the mount point."""
    Path(arguments[-1]).mkdir(exist_ok=True)
    if subprocess.run(["mount", *arguments], check=False).returncode:
        pytest.skip("this machine does not allow mounts")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", arguments[-1]], check=True)


def test_a_job_is_on_the_disk_before_its_id_is_printed(folder):
    disk, after_the_cut, mount = folder / "disk", folder / "cut", folder / "mount"
    subprocess.run(["/sbin/mkfs.ext4", "-q", disk, "200M"], check=True, capture_output=True)
    with mounted("-o", "loop,commit=3600", disk, mount), Cluster(mount, LAB, {}) as cluster:
        subprocess.run(["sync", "-f", mount], check=True)
        (mount / "unsynced").write_text("only in the page cache")
        jobs = [cluster.submit(f"-H --wrap 'echo script {number}'") for number in range(5)]
        # The image holds only what the file system has sent to its device.
        subprocess.run(["cp", "--sparse=always", disk, after_the_cut], check=True)

    with mounted("-o", "loop", after_the_cut, mount):
        control = mount / "unsynced"
        assert not control.exists() or control.read_text() != "only in the page cache"
        shutil.rmtree(mount / "cluster/pg")
        with Cluster(mount, LAB, {}) as cluster:
            assert cluster.run("squeue -h -S i -o %i").split() == jobs
            assert "echo script 4" in cluster.run(f"scontrol write batch_script {jobs[4]} -")


def test_a_store_that_is_larger_than_the_free_space_goes_on_after_a_restart(folder):
    disk, mount = folder / "disk", folder / "mount"
    subprocess.run(["/sbin/mkfs.ext4", "-qm0", disk, "300M"], check=True, capture_output=True)
    with mounted("-o", "loop", disk, mount):
        with Cluster(mount, LAB, {}) as cluster:
            (cluster.workdir / "job.sh").write_text("#!/bin/sh\ntrue\n" + "#\n" * 1_500_000)
            for _ in range(20):
                cluster.submit("-H job.sh")
        with open(mount / "other", "wb") as other:
            os.posix_fallocate(other.fileno(), 0, shutil.disk_usage(mount).free - 60_000_000)
        with Cluster(mount, LAB, {}) as cluster:
            assert cluster.finish(cluster.submit("-o /dev/null --wrap true")) == "COMPLETED|0:0"


def test_a_folder_that_cannot_keep_the_promise_is_refused(folder):
    with mounted("-t", "tmpfs", "tmpfs", folder / "memory"):
        argv = [SHOAL, "up", "--dir", folder / "memory/cluster"]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "cannot be made synchronous" in done.stderr

"""The files here are named check_*.py, so that only `make test-cgroups` collects them."""

import itertools
import os
import stat
import subprocess
from pathlib import Path

import pytest

_UNIT = {"Type": "exec", "Delegate": "yes", "OOMPolicy": "continue", "DefaultDependencies": "no"}
_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def guest():
    """It has swap, so that a limit is seen to hold where a job could otherwise spill."""
    if not os.environ.get("IN_TEST_GUEST"):
        pytest.exit("these tests change the system; run them with `make test-cgroups`", 2)
    commands = "fallocate -l 1G swap && chmod 600 swap && mkswap -q swap && swapon swap"
    subprocess.run(commands, shell=True, cwd="/var/tmp", check=True)


def _units():
    """Starts a command as a systemd service, and gives the folder of its cgroup."""
    names = []

    def start(*argv, **properties):
        names.append(name := f"test-{next(_numbers)}.service")
        options = [f"--unit={name}", *(f"-p{k}={v}" for k, v in (_UNIT | properties).items())]
        subprocess.run(["systemd-run", "--quiet", *options, *argv], check=True)
        return Path("/sys/fs/cgroup/system.slice", name)

    yield start
    for name in reversed(names):
        subprocess.run(["systemctl", "stop", name], check=True)


unit = pytest.fixture(_units, name="unit")
module_unit = pytest.fixture(_units, name="module_unit", scope="module")


@pytest.fixture
def delegated(unit):
    """A cgroup that is held open as docs/confinement.md advises."""
    return unit("sleep", "infinity")


@pytest.fixture(scope="session")
def gpu_files():
    """Spare virtual terminals, under the names of the mock library's cards."""
    files = [f"/dev/nvidia{minor}" for minor in range(4)]
    for number, file in enumerate(files):
        os.mknod(file, stat.S_IFCHR, os.makedev(4, 20 + number))
        os.chmod(file, 0o666)
    return files

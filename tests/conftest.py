import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings

from harness.cluster import LAB, Cluster
from shoal_cli.folder import Folder
from shoal_cli.parts import find_servers, postgres_part

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """The accounts are made once, before any parallel worker starts."""
    if os.geteuid() == 0 and not hasattr(session.config, "workerinput"):
        for name in ("alice", "bob"):
            with suppress(KeyError):
                pwd.getpwnam(name)
                continue
            subprocess.run(["/usr/sbin/useradd", "-U", "-s/bin/bash", name], check=True)


def pytest_collection_modifyitems(items):
    """Each worker is dealt an equal run of the list, so the long tests are spread through it."""
    long, total = [item for item in items if item.get_closest_marker("long")], len(items)
    items[:] = [item for item in items if item not in long]
    for number, item in enumerate(long):
        items.insert(number * total // len(long), item)


def _open_folder():
    """Not pytest's own, which other users cannot enter."""
    folder = Path(tempfile.mkdtemp(prefix="shoal-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def folder():
    yield (path := _open_folder())
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def empty_postgres():
    """To be copied, since initdb is a third of a cluster's first start."""
    made = Folder(_open_folder())
    postgres_part(made, find_servers(), must_be_durable=False)[0].prepare()
    yield made.postgres
    shutil.rmtree(made.root)


@pytest.fixture
def start(folder, empty_postgres):
    """Starts a cluster for this test alone, from the text of a slurm.conf."""
    (home := Folder(folder / "cluster")).create()
    subprocess.run(["cp", "-a", empty_postgres, home.postgres], check=True)
    with ExitStack() as stack:
        yield lambda conf=LAB, **settings: stack.enter_context(Cluster(folder, conf, settings))


@pytest.fixture(scope="session")
def shared_lab():
    path = _open_folder()
    with Cluster(path, LAB, {}) as cluster:
        yield cluster
    shutil.rmtree(path)


@pytest.fixture
def lab(shared_lab):
    """The transcripts' cluster, idle, with an empty working folder."""
    shared_lab.fresh_workdir()
    yield shared_lab
    shared_lab.empty_the_queue()
    shared_lab.check_logs()

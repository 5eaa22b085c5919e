"""Starting and stopping a one-host cluster."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from shoal_agent import libc, tracker
from shoal_cli import parts
from shoal_cli.folder import CannotStart, Folder
from shoal_cli.keeper import Keeper, Stopped
from shoal_config import cautions, reader
from shoal_syntax.text import printable

_READY = b"ready"


def up(folder: Folder, conf: Path | None) -> bool:
    """False if it was up already."""
    remembered = folder.conf_link.readlink() if folder.conf_link.is_symlink() else None
    servers = parts.find_servers()
    _vet(conf or remembered)
    folder.create()
    if (lock := folder.lock()) is None:
        if conf and conf != remembered:
            raise CannotStart("the cluster is up with another slurm.conf; run `shoal down` first")
        return False
    if conf:
        folder.conf_link.unlink(missing_ok=True)
        folder.conf_link.symlink_to(conf)
    _start_keeper(folder, lock, servers, conf or remembered, lifeline=None)
    return True


def down(folder: Folder) -> bool:
    """False if it was not running."""
    if not (pid := folder.keeper_pid()):
        return False
    os.kill(pid, signal.SIGTERM)
    while folder.keeper_pid():
        time.sleep(0.02)
    return True


@contextmanager
def bus_of(folder: Folder) -> Iterator[None]:
    """If the cluster is down, its NATS server runs alone meanwhile."""
    if not folder.store.exists():
        raise CannotStart(f"there is no cluster in {folder.root}; give --dir or --credentials")
    if (lock := folder.lock()) is None:
        yield
        return
    with open(lock, "wb"):
        keeper = Keeper(folder, lifeline=None)
        try:
            keeper.start_bus(parts.nats_part(folder, parts.find_servers(), must_be_durable=False))
            keeper.leave_signals()
            yield
        finally:
            keeper.stop()


def run(command: list[str], conf: Path | None) -> int:
    servers = parts.find_servers()
    _vet(conf)
    folder = Folder(Path(tempfile.mkdtemp(prefix="shoal-")))
    try:
        folder.create()
    except CannotStart:
        shutil.rmtree(folder.root)
        raise
    # The keeper clears up when this process closes the pipe, which even a KILL does.
    lifeline = os.pipe()
    try:
        _start_keeper(folder, folder.lock() or 0, servers, conf, lifeline)
        return _run_command(command, folder)
    finally:
        os.close(lifeline[1])
        with suppress(ChildProcessError):
            os.wait()


def _vet(conf: Path | None) -> None:
    if conf:
        (report := reader.check(conf)).require_sound()
        for caution in cautions.about_hooks(report):
            print(f"shoal: warning: {printable(str(caution))}", file=sys.stderr)


def _run_command(command: list[str], folder: Folder) -> int:
    environment = os.environ | {
        "PATH": f"{folder.commands}:{os.environ.get('PATH', os.defpath)}",
        "SHOAL_SOCKET": str(folder.socket),
        "SHOAL_DIR": str(folder.root),
    }
    try:
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as problem:
        print(f"shoal: error: {command[0]}: {problem.strerror}", file=sys.stderr)
        return 127 if isinstance(problem, FileNotFoundError) else 126
    for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to the command too.
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: process.send_signal(received))
    status = process.wait()
    return status if status >= 0 else 128 - status


def _start_keeper(
    folder: Folder,
    lock: int,
    servers: parts.Servers,
    conf: Path | None,
    lifeline: tuple[int, int] | None,
) -> None:
    """Returns once the cluster is ready. With a lifeline, it is a throwaway one."""
    hearing, telling = os.pipe()
    if not os.fork():
        _detach(folder, keep={lock, telling, *(lifeline or ())[:1]})
        os.write(lock, b"%d" % os.getpid())
        _keep(folder, servers, conf, telling, lifeline and lifeline[0])
    os.close(telling)
    os.close(lock)
    with open(hearing, "rb") as news:
        if (word := news.read()) != _READY:
            raise CannotStart(word.decode() or "the cluster was stopped as it started")


def _detach(folder: Folder, keep: set[int]) -> None:
    """Lets go of the caller's terminal, folder and descriptors."""
    os.setsid()
    os.chdir("/")
    os.umask(0o022)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - keep - {0, 1, 2}:
        with suppress(OSError):
            os.close(descriptor)
    with open(os.devnull, "rb") as nothing, (folder.logs / "keeper.log").open("ab") as log:
        for descriptor, file in enumerate((nothing, log, log)):
            os.dup2(file.fileno(), descriptor)


def _keep(
    folder: Folder, servers: parts.Servers, conf: Path | None, telling: int, lifeline: int | None
) -> NoReturn:
    lasting, keeper, failure = lifeline is None, Keeper(folder, lifeline), ""
    try:
        libc.become_subreaper()
        folder.install_commands()
        folder.socket.unlink(missing_ok=True)
        nats = parts.nats_part(folder, servers, must_be_durable=lasting)
        postgres, postgres_url = parts.postgres_part(folder, servers, must_be_durable=lasting)
        keeper.bring_up(nats, parts.service_parts(folder, conf, postgres_url), postgres)
        os.write(telling, _READY)
        os.close(telling)
        keeper.watch()
    except Stopped:
        pass
    except (CannotStart, OSError) as problem:
        failure = str(problem)
    except BaseException:
        failure = traceback.format_exc()
    try:
        print(failure, end="", flush=True)
        keeper.stop()
        if not lasting:
            tracker.kill_descendants()
            shutil.rmtree(folder.root)
        if failure and keeper.starting:
            os.write(telling, failure.encode())
    finally:
        os._exit(0)

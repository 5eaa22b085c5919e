"""From fork to exec: the steps that a forker's new child can take, as its recipe lists them.

Every page that Python touches between the two is copied. So the supervisor makes the choices, and
functions are imported by name, since looking up an attribute writes to a cache.
"""

from __future__ import annotations

import os
from _signal import SIG_BLOCK, pthread_sigmask, valid_signals  # type: ignore[import-not-found]
from errno import ENOENT
from fcntl import ioctl
from marshal import loads
from os import F_OK, O_CREAT, O_NOCTTY, access, chdir, closerange, dup2, execv, getpid, putenv
from os import open as open_path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

from shoal_agent import libc, parcels, preludes
from shoal_agent.preludes import CannotStart

TYPE_CHECKING = False  # The forker does without `typing`, to stay small.
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable, Sequence
    from typing import NoReturn

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
# Always O_APPEND, so that nobody writes over a line that another has added.
WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND
CHANNEL = 3  # The forker's line, until a child puts its channel there.
MOST_CAUSE_BYTES = 2000

_STDERR = parcels.enclose([2])
_MOST_FILES = getrlimit(RLIMIT_NOFILE)[1]


def run(recipe: bytes, descriptors: Sequence[int], channel: socket) -> NoReturn:
    """With a channel, which comes as the last descriptor, a failure goes there, not to stderr."""
    has_channel = False
    try:
        standard, has_channel, opening, rest = loads(recipe)
        libc.unblock_signals()
        for place, number in standard:
            dup2(descriptors[place], number)
        if has_channel:
            dup2(descriptors[-1], CHANNEL, False)
        closerange(CHANNEL + has_channel, _MOST_FILES)
        for step, arguments in opening:
            STEPS[step](*arguments)
        if has_channel:  # For the supervisor's own messages to the user.
            channel.sendmsg([b""], _STDERR)
        for step, arguments in rest:
            STEPS[step](*arguments)
    except BaseException as error:
        cause = str(error).encode(errors="backslashreplace")[:MOST_CAUSE_BYTES] or b"no cause"
        if has_channel:
            os.write(CHANNEL, cause)
        else:
            os.write(2, b"shoal: error: %s\n" % cause)
    finally:
        os._exit(1)


def refuse(why: str) -> None:
    raise CannotStart(why)


def enter_cgroup(door: str) -> None:
    os.write(open_path(door, os.O_WRONLY), b"0")


def redirect(path: bytes, flags: int, descriptor: int) -> None:
    dup2(open_file(path, flags), descriptor)


def open_file(path: bytes, flags: int) -> int:
    """Makes the folders above a file that is to be created."""
    try:
        try:
            return open_path(path, flags | O_NOCTTY, 0o666)
        except FileNotFoundError:
            if not flags & O_CREAT:
                raise
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return open_path(path, flags | O_NOCTTY, 0o666)
    except OSError as error:
        raise CannotStart(
            f"cannot open {path.decode(errors='replace')}: {error.strerror}"
        ) from None


def block_signals() -> None:
    pthread_sigmask(SIG_BLOCK, valid_signals())


def tell_pid() -> None:
    putenv(b"SLURM_TASK_PID", b"%d" % getpid())


def enter_folder(workdir: bytes) -> None:
    try:
        chdir(workdir)
    except OSError as error:
        cause = f"': {error.strerror}: going to /tmp instead\n".encode()
        os.write(2, b"shoal: error: couldn't chdir to `" + workdir + cause)
        chdir("/tmp")


def execute(argv: tuple[bytes, ...], complaint: str) -> None:
    try:
        execv(argv[0], argv)
    except OSError as error:
        raise CannotStart(f"{complaint}: {error.strerror}") from None


def find_and_execute(argv: tuple[bytes, ...]) -> None:
    """Looks on PATH and then in the working folder. Exits with an errno, as Slurm does."""
    name, failure, hint = argv[0], ENOENT, ""
    search = DEFAULT_PATH if (given := libc.getenv(b"PATH")) is None else given
    folders = [b""] if b"/" in name else [*search.split(b":"), b"."]
    for folder in folders:
        path = b"%s/%s" % (folder, name) if folder else name
        try:
            if access(path, F_OK):
                execv(path, argv)
        except (FileNotFoundError, NotADirectoryError):
            hint = hint or _missing_interpreter(path)
        except OSError as error:
            if os.path.isfile(path):
                failure = error.errno or failure
    os.write(2, b"shoal: error: execve(): %s: %s\n" % (name, os.strerror(failure).encode()))
    if hint:
        os.write(2, f"shoal: hint: {hint}\n".encode())
    os._exit(failure)


def _missing_interpreter(path: bytes) -> str:
    """The kernel gives the same error for that as for a missing program."""
    try:
        with open(path, "rb") as file:
            line = file.readline(256)
    except OSError:
        return ""
    if not line.startswith(b"#!"):
        return "the file exists, but the loader that it was built for does not"
    if line.endswith(b"\r\n"):
        return "the file exists, but has DOS line ends (CRLF); convert it with dos2unix"
    return "the file exists, but the interpreter on its #! line does not"


# A recipe names a step by its place here.
STEPS: tuple[Callable[..., object], ...] = (
    os.setsid,
    enter_cgroup,
    os.sched_setaffinity,
    os.setgroups,
    os.setgid,
    os.setuid,
    refuse,
    os.umask,
    redirect,
    dup2,
    ioctl,
    block_signals,
    enter_folder,
    libc.set_environment,
    tell_pid,
    preludes.tell_context,
    preludes.log_in,
    preludes.apply_task_prolog,
    setrlimit,
    execute,
    find_and_execute,
)

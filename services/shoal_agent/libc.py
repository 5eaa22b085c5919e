"""The C library's own calls, for a forker and its children.

Each page that either of them writes to after a fork costs a fault. Python's wrappers for these
calls write to twice as many pages as all the rest of a launch.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
from ctypes import PyDLL, byref, c_char_p, c_int, c_ulong, c_void_p, create_string_buffer, sizeof
from os import O_CLOEXEC, WNOHANG, strerror
from struct import Struct

# A process id, its wait status, and a `struct rusage`.
REAPED = Struct("ii18l")

_PR_SET_CHILD_SUBREAPER = 36
_SIGSET_BYTES = 128

_library = PyDLL(None)
_library.calloc.restype, _library.getenv.restype = c_void_p, c_char_p
_library.__errno_location.restype = c_void_p
_fork, _wait4, _sigprocmask = _library.fork, _library.wait4, _library.sigprocmask
_calloc, _argz_extract, getenv = _library.calloc, _library.argz_extract, _library.getenv

_errno = c_int.from_address(_library.__errno_location())
_environ = c_void_p.in_dll(_library, "environ")
_no_signals = bytes(_SIGSET_BYTES)
_reaped = create_string_buffer(REAPED.size)
_reaped_pid, _status, _usage = c_int.from_buffer(_reaped), byref(_reaped, 4), byref(_reaped, 8)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(_errno.value, strerror(_errno.value))
    return result


def become_subreaper() -> None:
    _checked(_library.prctl(_PR_SET_CHILD_SUBREAPER, c_ulong(1)))


def watch_child_exits() -> int:
    """A descriptor that is readable when a child has ended. It blocks SIGCHLD."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGCHLD])
    _library.sigaddset(watched := create_string_buffer(_SIGSET_BYTES), signal.SIGCHLD)
    return _checked(_library.signalfd(-1, watched, O_CLOEXEC))


def unblock_signals() -> None:
    _sigprocmask(signal.SIG_SETMASK, _no_signals, None)


def fork() -> int:
    """For a process with one thread. A failure is returned, as minus its errno."""
    pid: int = _fork()
    return pid if pid >= 0 else -_errno.value


def reap(most: int) -> tuple[bytes, bool]:
    """A REAPED for each child that has ended, and whether any child may be left."""
    ended = b""
    while most and (pid := _wait4(-1, _status, WNOHANG, _usage)) > 0:
        _reaped_pid.value = pid
        ended, most = ended + _reaped.raw, most - 1
    return ended, pid >= 0


def set_environment(entries: bytes, count: int) -> None:
    """There are `count` of them, each with a NUL after it. The caller keeps them alive."""
    _environ.value = _calloc(count + 1, sizeof(c_void_p))
    _argz_extract(entries, len(entries), _environ)

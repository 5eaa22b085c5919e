"""What a process needs in order to have children. The forker imports this, so it imports little."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import resource

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl


def become_subreaper() -> None:
    if _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def wake_on_child_exit() -> int:
    """A descriptor that becomes readable when a child has ended."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


def raise_file_limit() -> None:
    """Children that are started afterwards inherit it."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def close_all_but(*kept: int) -> None:
    """In a new child. The standard descriptors stay too."""
    _signal.set_wakeup_fd(-1)
    low = 2
    for high in (*sorted(kept), os.sysconf("SC_OPEN_MAX")):
        os.closerange(low + 1, high)
        low = high

"""Programs that run before a task, as its user, and shape its environment."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

from shoal_agent import libc

TYPE_CHECKING = False  # The forker does without `typing`, to stay small.
if TYPE_CHECKING:
    from collections.abc import Callable

Environment = dict[bytes, bytes]

_LOGIN_PATIENCE_S = 120
_MARK = b"\0shoal-environment\0"


class CannotStart(Exception):
    pass


def log_in(start: Environment, commands: bytes) -> None:
    """Adds what a login shell would set, with the folder `commands` on its PATH."""
    shell, found = os.fsdecode(start[b"SHELL"]), dict(start)
    # The leading dash makes it a login shell. Its profile may print things before the mark.
    argv = [f"-{os.path.basename(shell)}", "-c", r"printf '\0shoal-environment\0'; env -0"]
    _, output = _capture(lambda: os.execve(shell, argv, start), _LOGIN_PATIENCE_S, quiet=True)
    for entry in output.partition(_MARK)[2].split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name not in (b"", b"_", b"PWD", b"OLDPWD", b"SHLVL"):
            found[name] = value
    if commands:
        found[b"PATH"] = commands + b":" + found[b"PATH"]
    for name, value in found.items():
        if libc.getenv(name) is None:
            os.putenv(name, value)


def tell_context(context: str) -> None:
    os.putenv("SLURM_SCRIPT_CONTEXT", context)


def apply_task_prolog(program: str) -> None:
    def become_prolog() -> None:
        tell_context("prolog_task")
        os.execv(program, [program])

    status, output = _capture(become_prolog, patience_s=0, quiet=False)
    if status:
        raise CannotStart(f"TaskProlog {program} failed with status {status}")
    for line in output.splitlines():
        verb, _, rest = line.lstrip().partition(b" ")
        name, equals, value = rest.partition(b"=")
        if verb == b"export" and equals and name.strip():
            os.putenv(name.strip(), value)
        elif verb == b"unset" and name.strip() and not equals:
            os.unsetenv(name.strip())
        elif verb == b"print":
            os.write(1, rest + b"\n")


def _capture(execute: Callable[[], object], patience_s: int, quiet: bool) -> tuple[int, bytes]:
    """Into a file rather than a pipe, which a background process could hold open."""
    with open(os.memfd_create("output"), "rb") as output:
        if not (pid := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(1 if quiet else 2, 2)
                _signal.alarm(patience_s)
                execute()
            finally:
                os._exit(127)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        return status, output.read()

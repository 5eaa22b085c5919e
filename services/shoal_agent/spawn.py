"""From fork to exec: becoming the user, opening the job's files as the user, and the script.

Every page that Python touches between the two is copied, so as little as possible is done there.
"""

import os
import resource
import select
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from shoal_agent.wire import Script
from shoal_config.model import NodeRules

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
_LOGIN_PATIENCE_S = 120
_MARK = b"\0shoal-environment\0"
_STDERR = [(int(socket.SOL_SOCKET), int(socket.SCM_RIGHTS), struct.pack("i", 2))]
_CHANNEL_TYPE = int(socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
_LIMITS = {
    name.removeprefix("RLIMIT_"): (number, *resource.getrlimit(number))
    for name, number in vars(resource).items()
    if name.startswith("RLIMIT_")
}


class _CannotStart(Exception):
    pass


class UserProcess:
    """A child that is about to run as the user. It hands back its stderr, or why it failed."""

    def __init__(self, body: Callable[[socket.socket], NoReturn]) -> None:
        self._channel, theirs = socket.socketpair(type=_CHANNEL_TYPE)
        self._stderr: int | None = None
        self._failure = ""
        self.pid = os.fork()
        if not self.pid:
            try:
                body(theirs)
            except BaseException as error:
                theirs.send(str(error).encode(errors="backslashreplace")[:2000] or b"no cause")
            finally:
                os._exit(1)
        theirs.close()

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while True:
                text, descriptors, *_ = socket.recv_fds(self._channel, 2000, 1)
                self._stderr = descriptors[0] if descriptors else self._stderr
                self._failure = text.decode(errors="replace") or self._failure

    def failure(self) -> str:
        self._listen()
        return self._failure

    def tell(self, message: str) -> None:
        """Adds a line to the job's error file, unless that is a pipe that nobody reads."""
        self._listen()
        if self._stderr is not None:
            writable = select.poll()
            writable.register(self._stderr, select.POLLOUT)
            with suppress(OSError):
                if writable.poll(0):
                    os.write(self._stderr, f"shoal: error: {message}\n".encode())

    def close(self) -> None:
        self._channel.close()
        if self._stderr is not None:
            os.close(self._stderr)


def start_script(script: Script, path: bytes, rules: NodeRules) -> UserProcess:
    environment, limits = script.environment | script.variables, _changed_limits(script.limits)

    def body(channel: socket.socket) -> NoReturn:
        nonlocal environment
        _become_user(script)
        _open_files(script, append=script.append)
        channel.sendmsg([b""], _STDERR)
        if script.login_environment:
            environment = _login_environment(script) | environment
        environment[b"SLURM_TASK_PID"] = b"%d" % os.getpid()
        if rules.task_prolog:
            _apply_task_prolog(rules.task_prolog, environment)
        for number, limit in limits:
            resource.setrlimit(number, limit)
        try:
            os.execve(path, [path, *script.arguments], environment)
        except OSError as error:
            first_line = script.content[:200].partition(b"\n")[0]
            raise _cannot("run the script, which starts", first_line, error) from None

    return UserProcess(body)


def start_task_epilog(script: Script, program: str) -> UserProcess:
    def body(_channel: socket.socket) -> NoReturn:
        _become_user(script)
        _open_files(script, append=True)
        os.execve(program, [program], script.environment | script.variables)

    return UserProcess(body)


def _cannot(verb: str, subject: bytes, error: OSError) -> _CannotStart:
    return _CannotStart(f"cannot {verb} {subject.decode(errors='replace')}: {error.strerror}")


def _become_user(script: Script) -> None:
    account = script.account
    os.setsid()
    if os.geteuid() == 0:
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
    elif os.geteuid() != account.uid:
        raise _CannotStart(f"the node's agent is not root, so it cannot act as {account.name}")
    os.umask(script.umask)


def _open_files(script: Script, append: bool) -> None:
    # Always O_APPEND, so that the job does not write over a line that its supervisor adds.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    _redirect(2, script.stderr or script.stdout, writing)
    if script.stderr in (b"", script.stdout):
        os.dup2(2, 1)
    else:
        _redirect(1, script.stdout, writing)
    _redirect(0, script.stdin, os.O_RDONLY)
    try:
        os.chdir(script.workdir)
    except OSError as error:
        cause = f"': {error.strerror}: going to /tmp instead\n".encode()
        os.write(2, b"shoal: error: couldn't chdir to `" + script.workdir + cause)
        os.chdir("/tmp")


def _redirect(descriptor: int, path: bytes, flags: int) -> None:
    try:
        try:
            opened = os.open(path, flags | os.O_NOCTTY, 0o666)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
            os.makedirs(os.path.dirname(path), exist_ok=True)
            opened = os.open(path, flags | os.O_NOCTTY, 0o666)
    except OSError as error:
        raise _cannot("open", path, error) from None
    os.dup2(opened, descriptor)


def _login_environment(script: Script) -> dict[bytes, bytes]:
    account = script.account
    names = {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
    environment = {name.encode(): os.fsencode(value) for name, value in names.items()}
    environment |= {b"SHELL": os.fsencode(account.shell), b"PATH": DEFAULT_PATH}
    # The leading dash makes it a login shell. Its profile may print things before the mark.
    argv = [f"-{os.path.basename(account.shell)}", "-c", r"printf '\0shoal-environment\0'; env -0"]
    _, output = _capture(account.shell, argv, environment, _LOGIN_PATIENCE_S, quiet=True)
    for entry in output.partition(_MARK)[2].split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name not in (b"", b"_", b"PWD", b"OLDPWD", b"SHLVL"):
            environment[name] = value
    if script.commands_folder:
        environment[b"PATH"] = os.fsencode(script.commands_folder) + b":" + environment[b"PATH"]
    return environment


def _apply_task_prolog(program: str, environment: dict[bytes, bytes]) -> None:
    context = environment | {b"SLURM_SCRIPT_CONTEXT": b"prolog_task"}
    status, output = _capture(program, [program], context, patience_s=0, quiet=False)
    if status:
        raise _CannotStart(f"TaskProlog {program} failed with status {status}")
    for line in output.splitlines():
        verb, _, rest = line.lstrip().partition(b" ")
        name, equals, value = rest.partition(b"=")
        if verb == b"export" and equals and name.strip():
            environment[name.strip()] = value
        elif verb == b"unset":
            environment.pop(rest.strip(), None)
        elif verb == b"print":
            os.write(1, rest + b"\n")


def _capture(
    program: str, argv: list[str], environment: dict[bytes, bytes], patience_s: int, quiet: bool
) -> tuple[int, bytes]:
    """Into a file rather than a pipe, which a background process could hold open."""
    with open(os.memfd_create("output"), "rb") as output:
        if not (pid := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(1 if quiet else 2, 2)
                signal.alarm(patience_s)
                os.execve(program, argv, environment)
            finally:
                os._exit(127)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        return status, output.read()


def _changed_limits(limits: dict[str, int]) -> list[tuple[int, tuple[int, int]]]:
    """The submitter's soft limits, as far as the node's hard ones allow."""
    changed = []
    for name, wanted in limits.items():
        number, soft, hard = _LIMITS[name]
        if wanted != soft:
            within = hard == resource.RLIM_INFINITY or 0 <= wanted <= hard
            changed.append((number, (wanted if within else hard, hard)))
    return changed

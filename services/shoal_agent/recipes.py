"""A program to run, and the recipe by which a forker's child becomes it."""

import fcntl
import marshal
import os
import resource
import termios
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVarTuple

from msgspec import Struct

from shoal_agent import libc, preludes, spawn
from shoal_agent.preludes import Environment

Arguments = TypeVarTuple("Arguments")

_UNSHARED = 2  # The last version of marshal that keeps no table of objects as it loads them.
_PLACES = {step: place for place, step in enumerate(spawn.STEPS)}


class Program(Struct):
    argv: tuple[bytes, ...]
    environment: bytes  # Packed.
    user: tuple[int, int, list[int]] | None = None  # The uid, gid and groups, if not the agent's.
    cgroup_door: str = ""
    cpus: Sequence[int] = ()
    umask: int | None = None
    files: tuple[bytes, bytes, bytes] | None = None  # To open as descriptors 0 to 2.
    append: bool = False
    terminal: bool = False  # Whether descriptor 0 is to be the controlling one.
    deaf: bool = False  # To every signal that can be blocked.
    # With a complaint, failures go to a socket that comes as the last descriptor, not to stderr.
    complaint: str = ""
    workdir: bytes | None = None
    is_task: bool = False  # Or a batch script. Only those are told their process id.
    context: str = ""  # For a hook, its SLURM_SCRIPT_CONTEXT.
    login: tuple[Environment, bytes] | None = None  # Its start, and a folder for its PATH.
    prologs: Sequence[str] = ()
    limits: Sequence[tuple[int, tuple[int, int]]] = ()


class _Steps(list[tuple[int, tuple[Any, ...]]]):
    def add(self, step: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        self.append((_PLACES[step], arguments))


def recipes(programs: Iterable[tuple[Program, Sequence[int]]]) -> tuple[bytes, list[int]]:
    """A forker's request, and the descriptors that go with it. A channel must be the very last."""
    made, enclosed = [], list[int]()
    for program, descriptors in programs:
        numbers = range(len(descriptors) - bool(program.complaint))
        made.append(_recipe(program, tuple(enumerate(numbers, len(enclosed)))))
        enclosed += descriptors
    return marshal.dumps(tuple(made), _UNSHARED), enclosed


def _recipe(program: Program, standard: tuple[tuple[int, int], ...]) -> bytes:
    """The opening steps give the process its user and its files."""
    opening, rest = _Steps(), _Steps()
    _become_user(opening, program)
    if program.files:
        _open_files(opening, *program.files, append=program.append)
    if program.terminal:
        opening.add(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
    if program.deaf:
        rest.add(spawn.block_signals)
    rest.add(libc.set_environment, program.environment, program.environment.count(0))
    _get_ready(rest, program)
    if program.complaint:
        rest.add(spawn.execute, program.argv, program.complaint)
    else:
        rest.add(spawn.find_and_execute, program.argv)
    return marshal.dumps(
        (standard, bool(program.complaint), tuple(opening), tuple(rest)), _UNSHARED
    )


def _become_user(steps: _Steps, program: Program) -> None:
    steps.add(os.setsid)
    if program.cgroup_door:  # First, since going in may reset the affinity.
        steps.add(spawn.enter_cgroup, program.cgroup_door)
    if program.cpus:
        steps.add(os.sched_setaffinity, 0, program.cpus)
    if program.user:
        uid, gid, groups = program.user
        if os.getuid() == 0:
            steps.add(os.setgroups, groups)
            steps.add(os.setgid, gid)
            steps.add(os.setuid, uid)
        elif os.getuid() != uid:
            steps.add(spawn.refuse, f"the node's agent is not root, so it cannot act as user {uid}")
    if program.umask is not None:
        steps.add(os.umask, program.umask)


def _open_files(steps: _Steps, stdin: bytes, stdout: bytes, stderr: bytes, append: bool) -> None:
    writing = spawn.WRITING | (0 if append else os.O_TRUNC)
    steps.add(spawn.redirect, stderr or stdout, writing, 2)
    if stderr in (b"", stdout):
        steps.add(os.dup2, 2, 1)
    else:
        steps.add(spawn.redirect, stdout, writing, 1)
    steps.add(spawn.redirect, stdin, os.O_RDONLY, 0)


def _get_ready(steps: _Steps, program: Program) -> None:
    if program.workdir is not None:
        steps.add(spawn.enter_folder, program.workdir)
    if program.is_task:
        steps.add(spawn.tell_pid)
    if program.context:
        steps.add(preludes.tell_context, program.context)
    if program.login:
        steps.add(preludes.log_in, *program.login)
    for prolog in program.prologs:
        steps.add(preludes.apply_task_prolog, prolog)
    for limit in program.limits:
        steps.add(resource.setrlimit, *limit)

"""What a forker is to run: scripts, tasks and the site's hooks."""

import os
import resource
from collections.abc import Sequence

from msgspec.structs import replace

from shoal_agent import environments
from shoal_agent.cgroups import Cgroup
from shoal_agent.recipes import Program
from shoal_agent.spawn import DEFAULT_PATH
from shoal_agent.wire import Account, Script, Setting

_NOTHING = os.fsencode(os.devnull)
_LIMITS = {
    name.removeprefix("RLIMIT_"): (number, *resource.getrlimit(number))
    for name, number in vars(resource).items()
    if name.startswith("RLIMIT_")
}


def of_user(
    argv: tuple[bytes, ...],
    environment: bytes,
    setting: Setting,
    cgroup: Cgroup | None,
    cpus: Sequence[int],
    prologs: Sequence[str],
) -> Program:
    return Program(
        argv,
        environment,
        user=identity(setting.account),
        cgroup_door=cgroup.door if cgroup else "",
        cpus=cpus,
        umask=setting.umask,
        workdir=setting.workdir,
        is_task=True,
        login=_login(setting) if setting.login_environment else None,
        prologs=[program for program in prologs if program],
        limits=_changed_limits(setting.limits),
    )


def identity(account: Account) -> tuple[int, int, list[int]]:
    return account.uid, account.gid, account.groups


def of_script(
    script: Script, path: bytes, cgroup: Cgroup | None, cpus: Sequence[int], prolog: str
) -> Program:
    first_line = script.content[:200].partition(b"\n")[0].decode(errors="replace")
    argv = path, *script.arguments
    program = of_user(argv, script.environment, script.setting, cgroup, cpus, [prolog])
    program.files, program.append = (script.stdin, script.stdout, script.stderr), script.append
    program.complaint = f"cannot run the script, which starts {first_line}"
    return program


def after(task: Program, epilog: str) -> Program:
    """A task epilog. Of the task's files it has only the one for errors."""
    return replace(
        task,
        argv=(os.fsencode(epilog),),
        context="epilog_task",
        files=task.files and (_NOTHING, _NOTHING, task.files[2] or task.files[1]),
        append=True,
        terminal=False,
        is_task=False,
        login=None,
        prologs=(),
    )


def of_hook(kind: str, path: str, environment: bytes) -> Program:
    """A Prolog or an Epilog, which runs as the agent's own user."""
    return Program(
        (os.fsencode(path),),
        environment + environments.pack({b"PATH": DEFAULT_PATH + b":/usr/sbin:/sbin"}),
        context=f"{kind.lower()}_slurmd",
        complaint=f"{kind} {path} cannot be run",
    )


def _login(setting: Setting) -> tuple[dict[bytes, bytes], bytes]:
    account = setting.account
    names = {
        b"HOME": account.home,
        b"USER": account.name,
        b"LOGNAME": account.name,
        b"SHELL": account.shell,
    }
    start = {name: os.fsencode(value) for name, value in names.items()} | {b"PATH": DEFAULT_PATH}
    return start, os.fsencode(setting.commands_folder)


def _changed_limits(limits: dict[str, int]) -> list[tuple[int, tuple[int, int]]]:
    """The submitter's soft limits, as far as the node's hard ones allow."""
    changed = []
    for name, wanted in limits.items():
        number, soft, hard = _LIMITS[name]
        if wanted != soft:
            within = hard == resource.RLIM_INFINITY or 0 <= wanted <= hard
            changed.append((number, (wanted if within else hard, hard)))
    return changed

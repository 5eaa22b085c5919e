"""Replays a shell transcript.

An indented `$` line is a command, `>` continues it, and the lines below are its stdout and stderr,
with `[N]` for a nonzero exit. Job ids, times and the folder become placeholders, and hints are
dropped. A line that ends in ` (re)` is a pattern.
"""

import pwd
import re
import socket
import subprocess
from dataclasses import dataclass, field

from harness.cluster import REPOSITORY

TRANSCRIPTS = REPOSITORY / "tests/transcripts"
MARK = "@@end-of-command"


@dataclass
class Command:
    lines: list[str]
    expected: list[str] = field(default_factory=list)


def replay(cluster, transcript):
    """The transcript as it comes out on this cluster."""
    parts = _parse(transcript)
    user = "root" if transcript.startswith("Runs as root.") else "alice"
    outputs = iter(_run(cluster, [part for part in parts if isinstance(part, Command)], user))
    lines = []
    for part in parts:
        if isinstance(part, str):
            lines.append(part)
            continue
        lines += part.lines
        for index, actual in enumerate(next(outputs, ["(never finished)"])):
            wanted = "".join(part.expected[index : index + 1])
            matches = wanted.endswith(" (re)") and re.fullmatch(wanted[:-5], actual)
            lines.append(f"  {wanted if matches else actual}")
    return "\n".join([*lines, ""])


def _parse(transcript):
    parts = []
    for line in transcript.splitlines():
        last = parts[-1] if parts else None
        if line.startswith("  $ "):
            parts.append(Command([line]))
        elif not (isinstance(last, Command) and line.startswith("  ")):
            parts.append(line)
        elif f"{line} ".startswith("  > ") and not last.expected:
            last.lines.append(line)
        else:
            last.expected.append(line[2:])
    return parts


def _run(cluster, commands, user):
    script, output = cluster.folder / "case.sh", cluster.folder / "case.out"
    typed = ("\n".join(line[4:] for line in command.lines) for command in commands)
    body = "".join(f"{text}\necho {MARK} $?\n" for text in typed)
    script.write_text((TRANSCRIPTS / "prelude.sh").read_text() + body)
    script.chmod(0o644)
    home = {"HOME": str(cluster.workdir), "USER": user, "LOGNAME": user, "SHELL": "/bin/bash"}
    with output.open("w") as file:
        cluster.spawn(f"bash {script}", user, home, stdout=file, stderr=subprocess.STDOUT).wait()
    text = _with_placeholders(output.read_text(errors="backslashreplace"), str(cluster.workdir))
    return [
        [line.rstrip() for line in printed.splitlines()] + [f"[{status}]"] * (status != "0")
        for printed, status in re.findall(rf"(.*?){MARK} (\d+)\n", text, flags=re.DOTALL)
    ]


def _with_placeholders(text, folder):
    ids = {}
    text = text.replace(folder, "$DIR")
    text = re.sub(
        r"(?<!\d)10\d{5}(?!\d)", lambda id: ids.setdefault(id[0], f"<job{len(ids) + 1:02}>"), text
    )
    text = re.sub(r"20(?!99)\d\d-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss", text)
    text = re.sub(rf"(?m)(?<=[= ]){re.escape(socket.gethostname())}(?=:|$)", "$HOST", text)
    for user in ("alice", "bob"):
        text = re.sub(rf"(?<=by ){pwd.getpwnam(user).pw_uid}\b", f"<uid of {user}>", text)
        text = re.sub(rf"{user}\(\d+\)", f"{user}(<id>)", text)
    return re.sub(r"(?m)^\w+: hint: .*\n", "", text)

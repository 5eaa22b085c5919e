"""The agent's folder, which is the working directory of the agent and its helpers.

attempts/KEY      a record, made before anything runs, so that an attempt starts once
scripts/KEY       the script, which only its owner can read
supervisors/NAME  a socket for each supervisor, by which a new agent finds it
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from shoal_agent.wire import frame, take_frames
from shoal_messages.events import Checkpoint
from shoal_messages.orders import AttemptKey
from shoal_messages.requests import Progress

SUPERVISORS = "supervisors"
_ATTEMPTS = "attempts"
_SCRIPTS = "scripts"


class Record(msgspec.Struct):
    checkpoint: Checkpoint  # How far the log had got when the attempt was ordered.
    progress: Progress


def enter(folder: Path) -> str:
    """Takes the spool for this process. Returns an id that changes if it may have lost records."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    for name, mode in ((".", 0o711), (_SCRIPTS, 0o711), (_ATTEMPTS, 0o700), (SUPERVISORS, 0o700)):
        Path(name).mkdir(exist_ok=True)
        Path(name).chmod(mode)
    if not (identity := Path("id")).exists():
        identity.write_text(os.urandom(8).hex())
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{identity.read_text()}"


def _name(key: AttemptKey) -> str:
    return "{}.{}.{}".format(*key)


def save(record: Record, *, first: bool) -> None:
    """Appends, so that a write that fails half way leaves the version before it."""
    flags = os.O_CREAT | os.O_EXCL if first else os.O_APPEND
    path = f"{_ATTEMPTS}/{_name(record.progress.key)}"
    _write(path, flags, 0o600, frame(record))


def _write(path: str, flags: int, mode: int, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags, mode)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)


def records() -> list[Record]:
    found = []
    for path in Path(_ATTEMPTS).iterdir():
        try:
            found.append(
                msgspec.msgpack.decode(
                    [*take_frames(bytearray(path.read_bytes()))][-1], type=Record
                )
            )
        except (IndexError, msgspec.DecodeError):  # Never fully written, so nothing was started.
            path.unlink()
    return found


def write_script(key: AttemptKey, content: bytes, uid: int, gid: int) -> bytes:
    path = f"{_SCRIPTS}/{_name(key)}"
    _write(path, os.O_CREAT | os.O_EXCL, 0o500, content)
    if os.geteuid() == 0:
        os.chown(path, uid, gid)
    return b"%s/%s" % (os.getcwdb(), path.encode())


def forget(key: AttemptKey) -> None:
    for folder in (_SCRIPTS, _ATTEMPTS):
        with suppress(OSError):  # It may be the spool's failure that ended the attempt.
            os.unlink(f"{folder}/{_name(key)}")

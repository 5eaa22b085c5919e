"""The agent's folder, which is the working directory of the agent and its helpers.

attempts/KEY      a record, made before anything runs, so that an attempt starts once
scripts/KEY       the script, which only its owner can read
seen              how far the log had got when a record was last removed
supervisors/NAME  a socket for each supervisor, by which a new agent finds it

Making and freeing an inode costs far more than a name does. So a supervisor's successive records
are links to one file, and so are its successive scripts while they are the same.
"""

import fcntl
import os
import socket
import stat
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import msgspec

from shoal_agent.wire import frame, take_frames
from shoal_messages.events import Checkpoint
from shoal_messages.orders import AttemptKey
from shoal_messages.requests import Progress

SUPERVISORS = "supervisors"
_ATTEMPTS = "attempts"
_SCRIPTS = "scripts"
_SEEN = "seen"
_FILE_BYTES, _ATTEMPT_BYTES = 64 << 10, 8 << 10
_SCRIPT_MODE = 0o500


class Record(msgspec.Struct):
    checkpoint: Checkpoint  # How far the log had got when the attempt was ordered.
    progress: Progress
    cpus: list[int] = []


_decode = msgspec.msgpack.Decoder(Record).decode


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


def listen() -> tuple[socket.socket, str]:
    """A socket for a supervisor. It is made first, so that a new agent can never miss one."""
    listener, path = socket.socket(socket.AF_UNIX), f"{SUPERVISORS}/{os.urandom(8).hex()}"
    try:
        listener.bind(path)
    except OSError:
        listener.close()
        raise
    listener.listen()
    return listener, path


def _name(key: AttemptKey) -> str:
    return "{}.{}.{}.{}".format(*key)


class Scribe:
    """Writes the files of one supervisor's attempts, which come one after another."""

    def __init__(self) -> None:
        self._file: int | None = None
        self._room = 0  # Bytes that are set aside in it, so that a full disk loses no result.
        self._last_record = self._last_script = ""

    def begin(self, record: Record) -> None:
        """Fails if the attempt has a record already."""
        path = f"{_ATTEMPTS}/{_name(record.progress.key)}"
        if self._room < _ATTEMPT_BYTES or not _link(self._last_record, path):
            self._start_file(path)
        self._last_record = path
        self.save(record)

    def _start_file(self, path: str) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._room = None, 0
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.posix_fallocate(self._file, 0, _FILE_BYTES)
        self._room = _FILE_BYTES

    def save(self, record: Record) -> None:
        """Appends, so that a write that fails half way leaves the version before it."""
        if self._file is None:  # It could not begin, so nothing was started.
            return
        try:
            _write(self._file, version := frame(record))
        except OSError:
            self._room = 0  # What followed could not be read.
            raise
        self._room -= len(version)

    def write_script(self, key: AttemptKey, content: bytes, uid: int, gid: int) -> bytes:
        path = f"{_SCRIPTS}/{_name(key)}"
        if not (_is_script(self._last_script, content, uid) and _link(self._last_script, path)):
            _create(path, os.O_EXCL, _SCRIPT_MODE, content)
            if os.geteuid() == 0:
                os.chown(path, uid, gid)
        self._last_script = path
        return b"%s/%s" % (os.getcwdb(), path.encode())


def _link(existing: str, path: str) -> bool:
    try:
        os.link(existing, path)
    except OSError:
        return False
    return True


def _is_script(path: str, content: bytes, uid: int) -> bool:
    """Its owner may have changed it, or may hold a lease that would keep a reader waiting."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        found = os.fstat(descriptor)
        is_private = (found.st_uid, stat.S_IMODE(found.st_mode)) == (uid, _SCRIPT_MODE)
        return is_private and os.read(descriptor, len(content) + 1) == content
    finally:
        os.close(descriptor)


def _create(path: str, flags: int, mode: int, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode)
    try:
        _write(descriptor, content)
    finally:
        os.close(descriptor)


def _write(descriptor: int, content: bytes) -> None:
    while content:
        content = content[os.write(descriptor, content) :]


def records() -> list[Record]:
    return [record for name in os.listdir(_ATTEMPTS) if (record := _read(name))]


def record_of(key: AttemptKey) -> Record | None:
    return _read(_name(key))


def _read(name: str) -> Record | None:
    path = Path(_ATTEMPTS, name)
    try:
        versions = list(takewhile(bool, take_frames(bytearray(path.read_bytes()))))
    except OSError:
        return None
    for version in reversed(versions):
        with suppress(ValueError):  # A write that failed.
            if _name((record := _decode(version)).progress.key) == name:
                return record
    path.unlink()  # Never fully written, so nothing was started.
    return None


def note_seen(checkpoint: Checkpoint) -> None:
    """So that a log from an older backup cannot have a finished attempt run again."""
    with suppress(OSError):
        _create(_SEEN, 0, 0o600, b"%20d %s" % (checkpoint.position, checkpoint.digest.encode()))


def seen() -> Checkpoint:
    with suppress(OSError, ValueError):
        position, digest = Path(_SEEN).read_text().split()
        return Checkpoint(int(position), digest)
    return Checkpoint()


def forget(key: AttemptKey) -> None:
    for folder in (_SCRIPTS, _ATTEMPTS):
        with suppress(OSError):  # It may be the spool's failure that ended the attempt.
            os.unlink(f"{folder}/{_name(key)}")

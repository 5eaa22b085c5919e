"""Makes a folder synchronous, as `chattr +S +D` does.

nats-server 2.9 acknowledges a message after write() and has no setting to sync first. In a
synchronous folder, write() itself does not return until the disk has the data.
"""

import fcntl
import os
import subprocess
from array import array
from pathlib import Path

_GET_FLAGS, _SET_FLAGS = 0x80086601, 0x40086602  # FS_IOC_GETFLAGS and FS_IOC_SETFLAGS.
_SYNC, _DIRSYNC = 0x8, 0x10000


def is_in_memory(folder: Path) -> bool:
    kind = subprocess.run(
        ["stat", "-f", "-c%T", folder], capture_output=True, text=True, check=True
    )
    return kind.stdout.strip() in ("tmpfs", "ramfs")


def make_synchronous(folder: Path) -> bool:
    """Whether it worked, as shown by a new file in a new subfolder being synchronous too."""
    probe = folder / "probe"
    try:
        for path in (folder, *folder.rglob("*")):  # A copied store has lost its flags.
            _flags(path, add=_SYNC | _DIRSYNC if path.is_dir() else _SYNC)
        probe.mkdir(exist_ok=True)
        try:
            (probe / "file").touch()
            return bool(_flags(probe) & _flags(probe / "file") & _SYNC)
        finally:
            (probe / "file").unlink(missing_ok=True)
            probe.rmdir()
    except OSError:
        return False


def _flags(path: Path, add: int = 0) -> int:
    descriptor, flags = os.open(path, os.O_RDONLY), array("l", [0])
    try:
        fcntl.ioctl(descriptor, _GET_FLAGS, flags)
        if add & ~flags[0]:
            flags[0] |= add
            fcntl.ioctl(descriptor, _SET_FLAGS, flags)
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return flags[0]

"""Keeping a cgroup from some device files. In cgroup v2 only a BPF program can do that.

The numbers and layouts are those of the kernel's <linux/bpf.h>.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import ExitStack, suppress

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_F_ALLOW_MULTI = 2  # A filter further down then adds to this one, and cannot replace it.
_DEVICE_KINDS = {stat.S_IFBLK: 1, stat.S_IFCHR: 2}

_LOAD_WORD, _AND, _SET, _SKIP_UNLESS_EQUAL, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95
_VERDICT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)  # Registers.

_Device = tuple[int, int, int]  # Kind, major and minor.


def deny(cgroup: str, files: Iterable[str]) -> None:
    """By number, so that no other name reaches them. The filter goes when the cgroup does."""
    if not (devices := _devices(files)):
        return
    try:
        with ExitStack() as stack:
            stack.callback(os.close, target := os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY))
            stack.callback(os.close, program := _load(_program(devices)))
            attributes = struct.pack("4I", target, program, _ATTACH_CGROUP_DEVICE, _F_ALLOW_MULTI)
            _bpf(_PROG_ATTACH, attributes)
    except OSError as error:
        raise OSError(error.errno, f"no device filter: {error.strerror}", cgroup) from None


def _devices(files: Iterable[str]) -> set[_Device]:
    devices = set()
    for file in files:
        with suppress(FileNotFoundError):
            status = os.stat(file)
            if kind := _DEVICE_KINDS.get(stat.S_IFMT(status.st_mode)):
                devices.add((kind, os.major(status.st_rdev), os.minor(status.st_rdev)))
    return devices


def _program(devices: Iterable[_Device]) -> list[bytes]:
    """The request is three words: the kind (under the access wanted), the major and the minor."""
    program = [
        _instruction(_LOAD_WORD, _KIND, source=_REQUEST, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, source=_REQUEST, offset=4),
        _instruction(_LOAD_WORD, _MINOR, source=_REQUEST, offset=8),
    ]
    for kind, major, minor in devices:
        program += (
            _instruction(_SKIP_UNLESS_EQUAL, _KIND, offset=4, value=kind),
            _instruction(_SKIP_UNLESS_EQUAL, _MAJOR, offset=3, value=major),
            _instruction(_SKIP_UNLESS_EQUAL, _MINOR, offset=2, value=minor),
            *_answer(allow=False),
        )
    return program + _answer(allow=True)


def _answer(*, allow: bool) -> list[bytes]:
    return [_instruction(_SET, _VERDICT, value=allow), _instruction(_EXIT)]


def _instruction(
    code: int, register: int = 0, *, source: int = 0, offset: int = 0, value: int = 0
) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | register, offset, value)


def _load(program: list[bytes]) -> int:
    code = ctypes.create_string_buffer(b"".join(program))
    licence = ctypes.create_string_buffer(b"")  # It matters only to programs that call helpers.
    addresses = map(ctypes.addressof, (code, licence))
    return _bpf(_PROG_LOAD, struct.pack("2I2Q", _PROG_TYPE_CGROUP_DEVICE, len(program), *addresses))


def _bpf(command: int, attributes: bytes) -> int:
    if not (number := _SYS_BPF.get(machine := os.uname().machine)):
        raise OSError(errno.ENOSYS, f"{machine} is not supported")
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    result: int = syscall(ctypes.c_long(number), command, attributes, len(attributes))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result

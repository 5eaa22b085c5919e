"""What the agent and a supervisor say to each other, in length-prefixed frames."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from shoal_config.model import NodeRules
from shoal_messages.events import Checkpoint
from shoal_messages.jobs import SignalScope
from shoal_messages.orders import AttemptKey, Control
from shoal_syntax.signals import LimitWarning


class Account(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]
    name: str
    home: str
    shell: str


class Script(Struct):
    account: Account
    content: bytes
    arguments: tuple[bytes, ...]
    environment: dict[bytes, bytes]  # The user's, which goes over any login environment.
    variables: dict[bytes, bytes]  # Shoal's, which go over both.
    login_environment: bool
    commands_folder: str  # Kept on PATH when the environment is a fresh one.
    workdir: bytes
    stdin: bytes
    stdout: bytes
    stderr: bytes
    append: bool
    umask: int
    limits: dict[str, int]
    warning: LimitWarning | None


class Launch(Struct, tag=True):
    key: AttemptKey
    checkpoint: Checkpoint
    control: Control
    rules: NodeRules
    hook_variables: dict[bytes, bytes]
    report_prepared: bool
    script: Script | None


class Steer(Struct, tag=True):
    control: Control


class Deliver(Struct, tag=True):
    signal: int
    scope: SignalScope


Instruction = Launch | Steer | Deliver

_encode = msgspec.msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4, "big") + body


def take_frames(buffer: bytearray) -> Iterator[bytes]:
    """Removes each whole frame from the front of the buffer."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        body = bytes(buffer[4:end])
        del buffer[:end]
        yield body

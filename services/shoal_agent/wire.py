"""What the agent and its supervisors say to each other, in length-prefixed frames.

A supervisor outlives an upgrade, so older code must be able to read all but `Launch`.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from shoal_config.model import NodeRules
from shoal_messages.events import Checkpoint
from shoal_messages.jobs import SignalScope
from shoal_messages.orders import AttemptKey, Control
from shoal_messages.requests import Progress
from shoal_messages.steps import StepSpec
from shoal_syntax.signals import LimitWarning


class Account(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]
    name: str
    home: str
    shell: str


class Setting(Struct):
    """The surroundings in which a user's program starts."""

    account: Account
    login_environment: bool
    commands_folder: str  # Kept on PATH when the environment is a fresh one.
    workdir: bytes
    umask: int
    limits: dict[str, int]


class StepSetting(Setting):
    environment: dict[bytes, bytes]  # The user's, which goes over any login environment.
    variables: dict[bytes, bytes]  # Shoal's, which go over both.


class Script(Struct):
    setting: Setting
    environment: bytes  # Packed.
    content: bytes
    arguments: tuple[bytes, ...]
    stdin: bytes
    stdout: bytes
    stderr: bytes
    append: bool


class Task(Struct):
    rank: int
    argv: tuple[bytes, ...]
    variables: dict[bytes, bytes]
    files: tuple[bytes | None, ...]  # For descriptors 0 to 2. None goes through srun.


class Launch(Struct, tag=True):
    key: AttemptKey
    checkpoint: Checkpoint
    control: Control
    rules: NodeRules
    hook_environment: bytes
    report_prepared: bool
    warning: LimitWarning | None
    memory_mb: int
    cpus: list[int]  # Empty where they are only counted.
    hidden_devices: list[str]
    cgroup_root: str
    script: Script | None


class LaunchStep(Struct, tag=True):
    """To the job's supervisor, which forks the step's."""

    key: AttemptKey
    checkpoint: Checkpoint
    control: Control
    spec: StepSpec
    setting: StepSetting
    tasks: list[Task]
    nodes: list[str]
    ranks: list[list[int]]
    node_index: int
    cpu_count: int
    memory_mb: int  # Zero unless it is less than the job's.
    hidden_devices: list[str]
    x11_cookie: bytes


class Steer(Struct, tag=True):
    control: Control
    why: str = ""


class Deliver(Struct, tag=True):
    signal: int
    scope: SignalScope


class Receive(Struct, tag=True):
    """A message from the step's channel."""

    data: bytes


class Measure(Struct, tag=True):
    reply_to: str


Instruction = Launch | LaunchStep | Steer | Deliver | Receive | Measure


class Told(Struct, tag=True):
    progress: Progress


class Spawned(Struct, tag=True):
    key: AttemptKey
    socket: str  # Empty if the step was not started.
    error: str = ""


class Publish(Struct, tag=True):
    subject: str
    data: bytes


News = Told | Spawned | Publish

encode = msgspec.msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = encode(message)
    return len(body).to_bytes(4, "big") + body


def take_frames(buffer: bytearray) -> Iterator[bytearray]:
    """Removes each whole frame from the front of the buffer."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        body = buffer[4:end]
        del buffer[:end]
        yield body

"""A step: one run of srun inside an allocation."""

from shoal_config.model import Record
from shoal_messages.jobs import Resources

LEASE_S = 60  # A step or an allocation whose command is silent for this long is ended.
NO_STEP = -1  # In a key: the job's own part of a node.


class Streams(Record, frozen=True):
    """Each is `all` (through srun), `none`, one task's number, or a file name pattern."""

    stdin: str = "all"
    stdout: str = "all"
    stderr: str = "all"
    append: bool = False
    label: bool = False
    unbuffered: bool = False
    terminal: tuple[int, int] | None = None  # Rows and columns, for task 0.
    x11: bool = False


def names_a_file(stream: str, tasks: int) -> bool:
    """A number that is no task's does."""
    return stream not in ("all", "none") and not (stream.isdecimal() and int(stream) < tasks)


class StepSpec(Record, frozen=True):
    name: str
    channel: str  # Names the subjects that carry its payload, input and output.
    workdir: str
    resources: Resources = Resources()
    whole_job: bool = False  # The job was made for this step, which takes it as it is.
    exact: bool = False
    overlap: bool = False
    external_launcher: bool = False
    relative: int | None = None
    minutes: int = 0
    streams: Streams = Streams()
    mpi: bool = True
    kill_on_bad_exit: bool = False
    no_kill: bool = False  # It outlives the failure of a node, if its job does.
    cpu_bind: str = ""
    task_prolog: str = ""
    task_epilog: str = ""
    preserve_env: bool = False

    @property
    def request_id(self) -> str:
        return f"{self.channel}-step"

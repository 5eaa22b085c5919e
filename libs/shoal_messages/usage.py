"""What tasks have used, and how they ended."""

from collections.abc import Iterable

from shoal_config.model import Record


class Mark(Record, frozen=True):
    """One task's figure, and which task it was."""

    value: float = 0
    task: int = 0
    node: str = ""


class Usage(Record, frozen=True):
    """Totals over some tasks, each with the processes that it started."""

    user_s: float = 0
    system_s: float = 0
    rss_kb: int = 0  # The sum of the tasks' peaks.
    read_bytes: int = 0
    written_bytes: int = 0
    tasks: int = 1
    task: int = 0  # With `node`: which task, if there is only one.
    node: str = ""
    extremes: tuple[Mark, Mark, Mark, Mark] | None = None

    @property
    def cpu_s(self) -> float:
        return self.user_s + self.system_s

    @property
    def marks(self) -> tuple[Mark, ...]:
        """The most memory, reading and writing, and the least CPU time."""
        values = (self.rss_kb, self.read_bytes, self.written_bytes, self.cpu_s)
        return self.extremes or tuple(Mark(value, self.task, self.node) for value in values)


class Exit(Record, frozen=True):
    code: int = 0
    signal: int = 0
    usage: Usage | None = None

    @property
    def failed(self) -> bool:
        return bool(self.code or self.signal)


def total(usages: Iterable[Usage | None]) -> Usage | None:
    parts = [usage for usage in usages if usage]
    if len(parts) < 2:
        return parts[0] if parts else None
    rss, read, written, cpu = zip(*(part.marks for part in parts), strict=True)
    most = (max(marks, key=lambda mark: mark.value) for marks in (rss, read, written))
    return Usage(
        user_s=round(sum(part.user_s for part in parts), 6),
        system_s=round(sum(part.system_s for part in parts), 6),
        rss_kb=sum(part.rss_kb for part in parts),
        read_bytes=sum(part.read_bytes for part in parts),
        written_bytes=sum(part.written_bytes for part in parts),
        tasks=sum(part.tasks for part in parts),
        extremes=(next(most), next(most), next(most), min(cpu, key=lambda mark: mark.value)),
    )


def worst(exits: Iterable[Exit | None]) -> Exit:
    """Any signal outranks any code, as in a shell's exit status. Usage is added up."""
    known = [each for each in exits if each]
    signal, code = max(((each.signal, each.code) for each in known), default=(0, 0))
    return Exit(code, signal, total(each.usage for each in known))

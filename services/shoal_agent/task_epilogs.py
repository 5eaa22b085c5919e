"""The programs that follow each of a step's tasks, one at a time, with that task's stderr."""

import os
from collections.abc import Iterator
from contextlib import suppress

from shoal_agent.children import Children
from shoal_agent.recipes import Program


class TaskEpilogs:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._to_come: dict[int, tuple[Iterator[Program], int]] = {}  # With the stderr, by rank.
        self.running: dict[int, int] = {}  # Their tasks' ranks, by process id.

    def expect(self, rank: int, epilogs: list[Program], stderr: int) -> None:
        if epilogs:
            self._to_come[rank] = iter(epilogs), os.dup(stderr)

    def go_on(self, rank: int) -> None:
        """Call when the task, or one of its epilogs, has ended."""
        if rank not in self._to_come:
            return
        epilogs, stderr = self._to_come[rank]
        for epilog in epilogs:
            with suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
                standard = nothing.fileno(), nothing.fileno(), stderr
                self.running[self._children.start(epilog, standard)] = rank
                return
        os.close(self._to_come.pop(rank)[1])

    def close(self) -> None:
        """For those whose tasks never started."""
        for _, stderr in self._to_come.values():
            os.close(stderr)

"""Which of a node's ranks are in which MPI program, and when that means the step must end.

A task may run programs one after another. The n-th that each task starts make up program n.
"""

from collections import Counter

from shoal_agent.mpi.world import Abort, World


class Roll:
    def __init__(self, world: World, abort: Abort) -> None:
        self._abort = abort
        # A lone rank leaves nobody waiting, and its task may be a shell that should live on.
        self.alone = world.size == 1
        self._started: Counter[int] = Counter()
        self._inside: set[int] = set()
        self._ended: set[int] = set()
        self.dismissed = False

    def initialised(self, rank: int) -> int:
        """Returns the number of the program that the rank has joined."""
        if rank in self._inside:
            self.vanished(rank)
        self._started[rank] += 1
        self._inside.add(rank)
        self._check_for_absentees()
        return self._started[rank]

    def finalised(self, rank: int) -> None:
        self._inside.discard(rank)

    def aborted(self, rank: int, code: int) -> None:
        if not self.alone:
            self.fail(rank, f"rank {rank} called MPI_Abort with code {code}", code % 256)

    def vanished(self, rank: int) -> None:
        """Its program is gone, though its task goes on."""
        if not self.alone:
            self.fail(rank, f"rank {rank} ended without calling MPI_Finalize")

    def task_ended(self, rank: int) -> bool:
        """Whether it deserted a program. If so, the supervisor ends the step."""
        if rank in self._inside and not self.alone:
            self.dismiss()
            return True
        self._ended.add(rank)
        self._check_for_absentees()
        return False

    def fail(self, rank: int, message: str, code: int = 1) -> None:
        """Only the first failure is told: the rest follow from it."""
        if not self.dismissed:
            self.dismiss()
            self._abort(rank, code, message)

    def dismiss(self) -> None:
        """The step is ending, so nothing more is a failure."""
        self.dismissed = True

    def _check_for_absentees(self) -> None:
        if self._inside and self._ended:
            rank = min(self._ended, key=self._started.__getitem__)
            if self._started[rank] < max(self._started.values()):
                self.fail(rank, f"task {rank} ended without calling MPI_Init, which others await")

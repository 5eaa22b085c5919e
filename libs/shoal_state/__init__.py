"""The cluster's state as a fold over the log: one `evolve` for live use, recovery and queries."""

from shoal_state.fold import evolve, forget_old, replay
from shoal_state.model import Array, Changes, Job, Node, Run, State, Step

__all__ = [
    "Array",
    "Changes",
    "Job",
    "Node",
    "Run",
    "State",
    "Step",
    "evolve",
    "forget_old",
    "replay",
]

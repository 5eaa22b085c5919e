"""MPI wire-up: how the tasks of a step find each other and become the ranks of one program.

Every task is offered both PMI-1 (MPICH) and PMIx (Open MPI), and its library takes the one it
knows. Supervisors import this package, so it must stay light: only `host` loads libpmix.
"""

from shoal_agent.mpi.wireup import Wireup
from shoal_agent.mpi.world import World

__all__ = ["Wireup", "World"]

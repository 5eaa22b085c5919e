"""The C placement core, as Python objects. `csrc/place.h` defines what each field means.

Nodes are numbered by their place in the pool, and a set of nodes is an int with bit n for node n.
"""

from shoal_placement.plan import (
    EXACT_WORK,
    Barrier,
    Plan,
    Stock,
    Way,
    Wish,
    booked_nodes,
    booked_start,
)
from shoal_placement.pool import (
    Demand,
    Hardware,
    Load,
    MemoryUnit,
    NodeSet,
    Pool,
    Request,
    Slice,
    Verdict,
    nodes_in,
)

__all__ = [
    "EXACT_WORK",
    "Barrier",
    "Demand",
    "Hardware",
    "Load",
    "MemoryUnit",
    "NodeSet",
    "Plan",
    "Pool",
    "Request",
    "Slice",
    "Stock",
    "Verdict",
    "Way",
    "Wish",
    "booked_nodes",
    "booked_start",
    "nodes_in",
]

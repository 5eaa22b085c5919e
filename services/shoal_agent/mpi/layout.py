"""A step's layout as MPICH reads it, from the key PMI_process_mapping."""

from itertools import groupby

# MPICH reads the whole answer, of which this is the last word, into 1,024 bytes.
_MAX_BYTES = 960


def process_mapping(ranks: list[list[int]]) -> bytes | None:
    """Which ranks share a node, as blocks of (first node, nodes, ranks on each).

    MPICH repeats the blocks until every rank is placed. If they are too long there is
    no mapping, and it compares host names instead.
    """
    node_of = {rank: node for node, local in enumerate(ranks) for rank in local}
    nodes = [node_of[rank] for rank in range(len(node_of))]
    blocks: list[list[int]] = []
    for node, run in groupby(_shortest_period(nodes)):
        length = len(list(run))
        if blocks and blocks[-1][0] + blocks[-1][1] == node and blocks[-1][2] == length:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, length])
    mapping = b"(vector,%s)" % b",".join(b"(%d,%d,%d)" % tuple(block) for block in blocks)
    return mapping if len(mapping) < _MAX_BYTES else None


def _shortest_period(nodes: list[int]) -> list[int]:
    """One round of a cyclic or plane layout, or the whole of any other."""
    for length in range(1, len(nodes)):
        if nodes[length] == nodes[0] != nodes[length - 1]:
            return nodes[:length] if nodes[length:] == nodes[:-length] else nodes
    return nodes

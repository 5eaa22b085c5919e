"""Keeps the garbage collector's pauses short, however many jobs there are."""

import gc


def limit_pauses() -> None:
    """Call between turns. It takes what has survived out of the collector's sight.

    Those objects are still freed when the last reference goes, so nothing that is kept from one
    turn to the next may be dropped while it is part of a cycle.
    """
    _, young_collections, older_collections = gc.get_count()
    if young_collections > 1 or older_collections:  # About 2,000 objects, or a millisecond's work.
        # A full collection makes large dictionaries young again, so it is done only if need be.
        gc.collect(2 if gc.get_objects(2) else 1)
        gc.freeze()

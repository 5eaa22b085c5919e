"""Keeps the garbage collector's pauses short, however many jobs there are."""

import gc
import time

_MOST_WATCHED = 2000  # Objects. A collection visits about 2,000 in a millisecond.
_BETWEEN_COUNTS_S = 0.006  # Of CPU time. Counting after each short turn would slow them.
_counted_at = 0.0


def limit_pauses() -> None:
    """Call between turns. It takes what has survived out of the collector's sight.

    Those objects are still freed when the last reference goes, so nothing that is kept from one
    turn to the next may be dropped while it is part of a cycle.
    """
    global _counted_at  # noqa: PLW0603
    if (now := time.thread_time()) - _counted_at < _BETWEEN_COUNTS_S:
        return
    _counted_at = now
    # The collector's own counts will not do: they stand still while new objects replace old ones.
    if len(gc.get_objects()) > _MOST_WATCHED:
        # A full collection makes large dictionaries young again, so it is done only if need be.
        gc.collect(2 if gc.get_objects(2) else 1)
        gc.freeze()

"""What a process does about its descriptors in order to have children."""

import os
import resource


def raise_file_limit() -> None:
    """Children that are started afterwards inherit it."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def close_all_but(*kept: int) -> None:
    """In a new child. The standard descriptors stay too."""
    low = 2
    for high in (*sorted(kept), os.sysconf("SC_OPEN_MAX")):
        os.closerange(low + 1, high)
        low = high

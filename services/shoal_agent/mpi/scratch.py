"""The user's private folder for a step's shared memory and session files on one node."""

import os
from contextlib import suppress

from shoal_agent.wire import Account


class Scratch:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._path = ""

    def path(self) -> str:
        """Makes the folder on first use."""
        if not self._path:
            parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"
            path = f"{parent}/shoal-mpi-{os.urandom(8).hex()}"
            os.mkdir(path, 0o700)
            self._path = path
            if os.geteuid() == 0:
                os.chown(path, self._account.uid, self._account.gid)
        return self._path

    def remove(self) -> None:
        """By descriptor, so that root follows no link that the user has left there."""
        if not self._path:
            return
        with suppress(OSError, RecursionError):
            for _, folders, files, parent in os.fwalk(self._path, topdown=False):
                for name in folders + files:
                    try:
                        os.unlink(name, dir_fd=parent)
                    except IsADirectoryError:
                        os.rmdir(name, dir_fd=parent)
            os.rmdir(self._path)

"""The cluster that there is when no file describes one: this machine."""

import os
import socket
from pathlib import Path

from shoal_config.model import Config, Memory, NodeGroup, Partition, Per
from shoal_config.reader import load


def short_hostname() -> str:
    return socket.gethostname().partition(".")[0]


def this_machine() -> Config:
    name, cpus = short_hostname(), len(os.sched_getaffinity(0))
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return Config(
        nodes=(NodeGroup(name, cpus=cpus, cores_per_socket=cpus, memory_mb=memory_mb),),
        partitions=(Partition("main", nodes=name, default=True),),
        default_memory=Memory(memory_mb // cpus, Per.CPU),
    )


def described_by(path: Path | None) -> Config:
    return load(path) if path else this_machine()

"""Simulated nodes: the agent's own code and a connection each, with only process launch replaced.

    nodes.py CREDENTIALS SPOOL HOSTS

It prints a job's id when every node has launched that job.
"""

import asyncio
import gc
import sys
import time
from collections import Counter
from pathlib import Path

import uvloop
from msgspec.structs import replace

from shoal_agent import attempts, descriptors, spool
from shoal_agent.launches import Site
from shoal_agent.service import Agent
from shoal_agent.wire import Launch, Steer, Told
from shoal_bus.connection import connect
from shoal_bus.credentials import Credentials
from shoal_bus.subjects import Role
from shoal_messages.events import Host
from shoal_messages.requests import Progress
from shoal_messages.usage import Exit, Usage
from shoal_syntax import hostlist
from shoal_telemetry.health import Health
from shoal_telemetry.logs import configure_logs


class Supervisor:
    """A script that mentions `sleep` runs until it is stopped. Any other ends at once."""

    node_count, launches = 0, Counter()

    def __init__(self, on_news):
        self._on_news = on_news

    def send(self, instruction):
        if isinstance(instruction, Launch):
            self._progress = Progress(*instruction.key, launched_at=time.time())
            self.launches[job := instruction.key[0]] += 1
            if self.launches[job] == self.node_count:
                print(job, flush=True)
            if instruction.script and b"sleep" not in instruction.script.content:
                self._end(exit=Exit(usage=Usage(0.001, 0.001, 900)))
        elif isinstance(instruction, Steer) and instruction.control.stop:
            self._end()

    def _end(self, **how):
        self._on_news(
            Told(replace(self._progress, ended_at=time.time(), vacated=True, **how)), self
        )


class Supervisors:
    rounds_in_hand = 0

    def __init__(self, _tasks, on_news, _on_lost):
        self._on_news = on_news

    async def adopt(self):
        pass

    def engage(self, errand):
        errand(Supervisor(self._on_news))

    def thin_out(self):
        pass


async def run_node(credentials, name):
    host = Host("boot", name, "x86_64", "simulated", "0", 0, 0)
    async with connect(credentials, Role.AGENT) as bus, asyncio.TaskGroup() as tasks:
        await Agent(bus, tasks, Health(), name, host, Site("", "", "")).run()


async def run_all(credentials, names):
    async with asyncio.TaskGroup() as tasks:
        for number, name in enumerate(names):
            tasks.create_task(run_node(credentials, name))
            if number % 100 == 0:
                await asyncio.sleep(0.05)
        gc.freeze()


if __name__ == "__main__":
    descriptors.raise_file_limit()
    configure_logs("nodes", "error")
    gc.set_threshold(200_000, 50, 1000)
    attempts.Supervisors = Supervisors
    held = Credentials.read(Path(sys.argv[1]), Role.AGENT)
    spool.enter(Path(sys.argv[2]))
    Supervisor.node_count = len(nodes := hostlist.expand(sys.argv[3]))
    uvloop.run(run_all(held, nodes))

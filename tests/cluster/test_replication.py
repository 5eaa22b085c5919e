"""The log on three servers, one of which cannot keep up."""

import asyncio
import json
import subprocess
from collections import Counter
from contextlib import ExitStack, aclosing

import pytest

from harness.cluster import needs_root
from harness.servers import Servers
from harness.site import NATS_SERVER, SmallDisk, fill
from shoal_bus.log import Log
from shoal_bus.subjects import LOG, api
from shoal_cli.parts import find_servers
from shoal_messages.events import Checkpoint, SchedulerStarted

PATIENCE_S = 90


def run(servers, story):
    async def with_a_log():
        async with asyncio.timeout(PATIENCE_S), servers.connect() as bus:
            await (journal := Log(bus)).create()
            await story(bus, journal)

    asyncio.run(with_a_log())


async def grow(journal, head, turns=1):
    for _ in range(turns):
        head = await journal.append(head, 0, [[SchedulerStarted("host", "term" * 250)]])
    return head


async def leader(bus, journal):
    await journal.end()
    return (await bus.persist(lambda: journal.stream.js.stream_info(LOG))).cluster.leader


async def elect(bus, journal, host):
    subject, wish = api("STREAM.LEADER.STEPDOWN", LOG), {"placement": {"preferred": host}}
    while await leader(bus, journal) != host:
        await bus.persist(lambda: bus.client.request(subject, json.dumps(wish).encode()))
        await asyncio.sleep(0.5)


async def await_copies(journal, count):
    while await journal.stream.copies() != count:
        await asyncio.sleep(0.1)


@needs_root
def test_a_server_whose_disk_was_full_has_the_whole_log_when_it_leads(folder):
    """Its Raft log still has room, which is when nats-server 2.10 skips what it cannot store."""
    servers = Servers(folder)

    async def story(bus, journal):
        head = await grow(journal, Checkpoint(), 20)
        await await_copies(journal, 3)  # On a disk that is full too soon, none is ever begun.
        # The server that leads the metadata takes 2 s to shut down, and goes on skipping meanwhile.
        other, *_, victim = sorted(
            servers.hosts, key=lambda host: "Self is new" in servers.log(host)
        )
        await elect(bus, journal, other)
        ballast = fill(servers.streams(victim))
        while "[INF] JetStream Shutdown" not in servers.log(victim):
            head = await grow(journal, head)
            await asyncio.sleep(0.02)
        head = await grow(journal, head)
        await await_copies(journal, 2)
        ballast.unlink()
        servers.kill(victim)
        servers.start(victim)
        head = await grow(journal, head, 20)

        await await_copies(journal, 3)
        await elect(bus, journal, victim)
        assert await journal.verify(head, "the writer") == head.position
        await grow(journal, head)

    with ExitStack() as stack:
        for host in servers.hosts:
            stack.enter_context(SmallDisk(servers.streams(host), 20))
        run(stack.enter_context(servers), story)


def test_a_reader_leaves_a_consumer_that_answers_but_has_nothing_new(folder):
    """A paused one does that, as does one on a server that has stopped following the log."""

    async def story(bus, journal):
        head = await grow(journal, Checkpoint())
        async with aclosing(journal.follow(Checkpoint(), "the reader")) as batches:
            await anext(batches)
            [consumer] = await journal.stream.js.consumers_info(LOG)
            await journal.stream.js.pause_consumer(LOG, consumer.name, "2999-01-01T00:00:00Z")
            while not (await journal.stream.js.consumer_info(LOG, consumer.name)).paused:
                await asyncio.sleep(0.02)
            head = await grow(journal, head)
            assert [logged.checkpoint for logged in await anext(batches)] == [head]

    with Servers(folder) as servers:
        run(servers, story)


def test_a_scheduler_refuses_several_servers_that_are_too_old(start):
    own, fetched = (
        subprocess.check_output([path, "-v"]) for path in (find_servers().nats, NATS_SERVER)
    )
    if own == fetched:
        pytest.skip("this machine's nats-server is new enough")
    cluster = start()
    three = ",".join([cluster.nats_url("scheduler")] * 3)
    assert cluster.serve("scheduler", SHOAL_NATS_URL=three).wait() == 78
    assert "need nats-server 2.15.1 or later" in cluster.log("other-scheduler")


def test_a_turn_too_large_for_a_message_is_divided_between_its_groups(folder):
    def group(name, *sizes_kb):
        return [SchedulerStarted(name, "t" * (size << 10)) for size in sizes_kb]

    groups = [group(str(number), 1, 300) for number in range(20)]
    groups += [group("divided", 3000, 3000, 3000), group("whole", 2048, 2048)]
    groups += [group(f"small{number}", 0) for number in range(500)]

    async def story(_bus, journal):
        assert await journal.append(Checkpoint(), 0, []) == Checkpoint()
        head = await journal.append(Checkpoint(), 0, groups)
        turns = [turn.events async for _, turn in journal.turns(range(1, head.position + 1))]
        assert [event for turn in turns for event in turn] == [e for each in groups for e in each]
        messages = Counter(name for turn in turns for name in {event.host for event in turn})
        assert [name for name, count in messages.items() if count > 1] == ["divided"]
        assert len(turns) < 30

    with Servers(folder) as servers:
        run(servers, story)

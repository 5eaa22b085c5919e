"""Answers that come in many parts."""

import asyncio
import time
from functools import partial

import msgspec
import pytest

import shoal
from harness.bus import connected, on_bus
from shoal_bus.queries import Pager, Queries, Unwanted
from shoal_bus.subjects import QUERIES, Role
from shoal_messages.queries import JobFilter, ListJobs, Page, Query
from shoal_messages.requests import Caller

COMMENT = "c" * 1000
LARGE_PAGE = bytes(5 << 20)  # More than may go unconfirmed.


async def next_page(answer):
    """With its message. Those that only say that accounting is at work are passed over."""
    while True:
        message = await answer.next_msg(30)
        page = msgspec.msgpack.decode(message.data, type=Page)
        if page.content or page.last or page.error:
            return page, message


async def ask_and_answer(receipt, client):
    """Returns the answer's final page. With no `receipt`, nothing is confirmed."""
    answer = await client.subscribe("_INBOX.submit.test")
    query = Query(0, ListJobs(JobFilter(), ("spec",)), Caller(0, "root"))
    await client.publish(QUERIES, msgspec.msgpack.encode(query), reply=answer.subject)
    while True:
        page, message = await next_page(answer)
        if page.last or page.error:
            return page
        if message.reply and receipt:
            await message.respond(receipt)


def test_a_long_queue_is_listed_whole_and_no_further_than_it_is_wanted(start):
    cluster, options = start(), ["--begin=now+1day", f"--comment={COMMENT}"]
    jobs = shoal.Cluster(cluster.root / "submit.sock").submit_many(
        shoal.Batch("true", options=options, name="n" * (1 + number // 400))
        for number in range(6000)
    )
    for command in ("squeue -ho '%i %k'", "squeue -ho %i --at now", "sprio -ho %i", "sq -h"):
        lines = cluster.run(command).splitlines()
        assert sorted(int(line.split()[0]) for line in lines) == jobs, command
    assert len({line.index("PENDING") for line in cluster.run("sq -h").splitlines()}) == 1
    for _ in range(10):  # More than accounting has connections.
        assert "did not take" in on_bus(cluster, partial(ask_and_answer, b"enough")).error
    assert on_bus(cluster, partial(ask_and_answer, None)).last


def test_submit_declines_the_rest_of_an_answer_that_its_caller_has_left(start):
    (cluster := start()).pause("accounting")

    async def story():
        async with (
            connected(cluster, Role.SUBMIT) as asker,
            connected(cluster, Role.ACCOUNTING) as answerer,
        ):
            asked = await answerer.client.subscribe(QUERIES)
            await answerer.client.flush()
            await (queries := Queries(asker)).start()
            question = ListJobs(JobFilter(), ("id",))
            pages = queries.pages(question, Caller(0, "root"), "", 0, time.monotonic())
            reading = asyncio.ensure_future(anext(pages))
            pager = Pager(answerer, await asked.next_msg(30))
            await pager.send(LARGE_PAGE)
            assert await reading == LARGE_PAGE
            await pages.aclose()
            with pytest.raises(Unwanted):
                await pager.send(LARGE_PAGE)

    asyncio.run(story())


def test_several_sort_keys_order_jobs_as_each_does_in_turn(lab):
    names, limits = ("a", "a b", "ab", "B", "é"), (1, 255, 256)
    shoal.Cluster(lab.root / "submit.sock").submit_many(
        shoal.Batch("true", name=name, cpus=cpus, minutes=minutes, options=["--hold"])
        for minutes in limits
        for cpus in (2, 1)
        for name in reversed(names)
    )

    def listed(order):
        lines = lab.run(f"squeue -h -S {order} -o '%j|%C|%A'").splitlines()
        return [(name, int(cpus), int(job)) for name, cpus, job in (n.split("|") for n in lines)]

    jobs = listed("i")
    assert len(jobs) == 30
    assert listed("j,C") == sorted(jobs)
    assert listed("j,-C,-A") == sorted(jobs, key=lambda job: (job[0], -job[1], -job[2]))
    assert listed("-C,j") == sorted(jobs, key=lambda job: (-job[1], job[0], job[2]))
    by_name = sorted(jobs, key=lambda job: job[0], reverse=True)
    assert listed("C,-j") == sorted(by_name, key=lambda job: job[1])
    assert listed("-l,t,A") == jobs[20:] + jobs[10:20] + jobs[:10]

"""Answers that come in many parts."""

import msgspec

import shoal
from harness.bus import on_bus
from shoal_bus.subjects import QUERIES
from shoal_messages.queries import JobFilter, ListJobs, Page, Query
from shoal_messages.requests import Caller

COMMENT = "c" * 1000


async def decline_the_rest(client):
    """Returns the page that follows."""
    answer = await client.subscribe("_INBOX.submit.test")
    query = Query(0, ListJobs(JobFilter(), ("spec",)), Caller(0, "root"))
    await client.publish(QUERIES, msgspec.msgpack.encode(query), reply=answer.subject)
    while not (message := await answer.next_msg(30)).reply:
        assert not msgspec.msgpack.decode(message.data, type=Page).last
    await message.respond(b"enough")
    while True:
        page = msgspec.msgpack.decode((await answer.next_msg(30)).data, type=Page)
        if page.content or page.error:
            return page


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
        assert "did not take the rest" in on_bus(cluster, decline_the_rest).error

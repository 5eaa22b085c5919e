"""Reading the log as it grows."""

import asyncio
from collections import Counter
from contextlib import aclosing

from harness.bus import connected
from shoal_bus.log import Log
from shoal_bus.subjects import Role
from shoal_messages.events import JobSubmitted


def test_a_reader_keeps_one_pull_while_the_log_is_quiet(start, monkeypatch):
    """A pull that expired as a turn was stored would leave every query waiting for seconds."""
    cluster, pulls, looks = start(), [], asyncio.Queue()

    async def story():
        async with asyncio.timeout(60), connected(cluster, Role.ACCOUNTING) as bus:
            journal, publish = Log(bus), bus.client.publish

            async def watched(subject, *arguments, **options):
                if ".MSG.NEXT." in subject:
                    pulls.append(subject)
                elif pulls and ".STREAM." in subject:  # It asks where the log ends.
                    looks.put_nowait(len(pulls))
                await publish(subject, *arguments, **options)

            async def read_until_a_submission(batches):
                async for batch in batches:
                    events = (event for logged in batch for event in logged.turn.events)
                    if any(isinstance(event, JobSubmitted) for event in events):
                        return

            monkeypatch.setattr(bus.client, "publish", watched)
            async with aclosing(journal.follow(await journal.head(), "the reader")) as batches:
                reading = asyncio.create_task(read_until_a_submission(batches))
                during = Counter()
                while max(during.values(), default=0) < 4:  # Longer than it would bear a silence.
                    during[await looks.get()] += 1
                await asyncio.to_thread(cluster.submit, "-H --wrap true")
                await reading

    asyncio.run(story())
    assert len(pulls) == len(set(pulls)), "a consumer was asked twice"

import asyncio
import gc
import socket
import weakref

from shoal_submit.channel import Channel


class Answer:
    pass


def test_an_answer_is_freed_as_its_client_leaves_with_no_help_from_the_collector():
    async def story():
        begun, freed = asyncio.Event(), asyncio.Event()

        async def serve(channel):
            weakref.finalize(_answer := Answer(), freed.set)
            begun.set()
            await channel.receive()

        ours, theirs = socket.socketpair()
        with theirs:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: Channel(serve), ours)
            await begun.wait()
        return await asyncio.wait_for(freed.wait(), 30)

    gc.disable()
    try:
        assert asyncio.run(story())
    finally:
        gc.enable()

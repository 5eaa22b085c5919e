import asyncio

import pytest

from shoal_bus.fairness import gathered


@pytest.mark.parametrize(("count", "lets_others_go"), [(0, False), (499, False), (1200, True)])
def test_only_long_work_pauses_for_others(count, lets_others_go):
    async def story():
        other = asyncio.create_task(asyncio.sleep(0))
        return await gathered((number, other.done()) for number in range(count))

    seen = asyncio.run(story())
    assert [number for number, _ in seen] == [*range(count)]
    assert any(has_gone for _, has_gone in seen) == lets_others_go

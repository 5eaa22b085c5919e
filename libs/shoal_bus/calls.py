"""Asking the scheduler, through its restarts and lost messages."""

import asyncio
import secrets
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from nats.errors import NoRespondersError

from shoal_bus.connection import RETRY_PAUSE_S, TRANSIENT, Bus
from shoal_bus.subjects import inbox
from shoal_messages.answers import Answer
from shoal_messages.requests import (
    PATIENCE_S,
    Caller,
    Estimate,
    Explain,
    OnJobs,
    Request,
    Submit,
    SubmitMany,
)

_GRACE_S = 2  # For an answer given just before the deadline to be stored and to arrive.
_FIRST_RESEND_S, _LATER_RESEND_S, _PUT_OFF_S = 0.5, 1, 0.01
_PLANNING_S, _LONGEST_PAUSE_S, _HASTY_PAUSE_S = 5, 0.05, 0.002
_decode_answer = msgspec.msgpack.Decoder(Answer).decode


class Unreachable(Exception):
    """Nothing was done, or nothing could be learned."""


class InDoubt(Exception):
    """The request may have taken effect."""


async def _send(bus: Bus, request: Request, timeout_s: float) -> Answer:
    """The request's times are by this host's clock, and travel by the cluster's."""
    if offset_s := bus.clock.offset_s:
        action = request.action
        if isinstance(action, Estimate | Explain):
            action = replace(action, as_of=action.as_of + offset_s)
        request = replace(request, deadline=request.deadline + offset_s, action=action)
    reply = await bus.client.request(inbox(bus.role), msgspec.msgpack.encode(request), timeout_s)
    return _decode_answer(reply.data)


async def ask(bus: Bus, request: Request) -> Answer:
    give_up = max(request.deadline, time.time()) + _GRACE_S
    wait_s, maybe_heard = _FIRST_RESEND_S, False
    while (left_s := give_up - time.time()) > 0:
        try:
            if bus.client.is_connected:
                answer = await _send(bus, request, min(wait_s, left_s))
                if answer.pending and isinstance(request.action, OnJobs | Submit | SubmitMany):
                    give_up = time.time() + PATIENCE_S
                    await asyncio.sleep(_PUT_OFF_S)
                    continue
                if not answer.expired or time.time() > request.deadline:
                    return answer
                await bus.clock.set()
        except NoRespondersError:
            pass
        except TRANSIENT:
            wait_s, maybe_heard = _LATER_RESEND_S, True
        await asyncio.sleep(RETRY_PAUSE_S)
    raise InDoubt if maybe_heard else Unreachable("the scheduler is not running")


async def ask_of_plan(
    bus: Bus, caller: Caller, action: Estimate | Explain, trace: str, *, hasty: bool = False
) -> Answer | None:
    """Waits for the scheduler to finish planning. None if it is away, or takes too long.

    Whoever is `hasty` makes do with the last plan, if the next is not soon done.
    """
    request = Request(secrets.token_hex(12), time.time() + PATIENCE_S, caller, action, trace)
    pause_s, wait_s = 0.0005, 1 if hasty else _PLANNING_S
    with suppress(NoRespondersError, *TRANSIENT):
        async with asyncio.timeout(_PLANNING_S):
            while (answer := await _send(bus, request, wait_s)).pending:
                if hasty and pause_s >= _HASTY_PAUSE_S:
                    return await _send(bus, replace(request, action=replace(action, as_of=0)), 1)
                await asyncio.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))
            return answer
    return None

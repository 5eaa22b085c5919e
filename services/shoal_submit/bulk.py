"""Many submissions from one caller. Neighbours share a stored payload and a request."""

import asyncio
from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import replace

from shoal_messages.api import Draft
from shoal_messages.jobs import Payload, Variant
from shoal_messages.requests import Submit, SubmitMany
from shoal_submit import batch, gathering
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands.sbatch import SBATCH
from shoal_submit.failures import Failure, error
from shoal_submit.options import Values
from shoal_syntax.text import from_bytes

# A node fetches a whole group's payload, and the scheduler decides a whole group in one turn.
_GROUP_JOBS, _GROUP_BYTES = 100, 256 << 10
_ABOUT_THE_PAYLOAD = ("export", "export_file", "get_user_env", "propagate")
_NOT_FOR_PROGRAMS = ("wait", "test_only", "help", "usage", "version")


class _Group(Struct):
    settings: list[object]  # Those that shape the payload.
    payload: Payload
    variants: list[Variant] = []
    actions: list[Submit] = []
    size: int = 0


async def submit_all(call: Call, cluster: Cluster, drafts: list[Draft], ids: list[int]) -> None:
    """Adds to `ids` as it goes, and raises at the first that is refused."""
    sending: asyncio.Task[None] | None = None
    try:
        async for group in _groups(call, cluster, drafts):  # Made while the last is on its way.
            ref = await cluster.store(replace(group.payload, variants=tuple(group.variants)))
            actions = [
                replace(action, spec=replace(action.spec, payload=replace(ref, variant=number)))
                for number, action in enumerate(group.actions, 1)
            ]
            if sending:
                await sending
            sending = asyncio.create_task(_send(cluster, actions, ids))
            await asyncio.sleep(0)
    finally:
        if sending:
            await sending


async def _send(cluster: Cluster, actions: list[Submit], ids: list[int]) -> None:
    answer = await cluster.ask(SubmitMany(actions))
    ids += answer.jobs
    if answer.refusals:
        raise gathering.failure(answer.refusals[0])


async def _groups(call: Call, cluster: Cluster, drafts: list[Draft]) -> AsyncIterator[_Group]:
    ambient, group = SBATCH.from_environment(call), None
    for draft in drafts:
        try:
            values, variant, action = await _prepare(call, cluster, draft, ambient)
        except Failure:
            if group:
                yield group
            raise
        size = len(variant.script) + len(variant.submit_line) + sum(map(len, variant.arguments))
        settings = [values.get(key) for key in _ABOUT_THE_PAYLOAD]
        is_full = group and (len(group.actions) == _GROUP_JOBS or group.size + size > _GROUP_BYTES)
        if not group or is_full or settings != group.settings:
            if group:
                yield group
            arguments = list(map(from_bytes, draft.arguments))
            group = _Group(settings, await gathering.payload(call, values, b"", arguments))
        group.variants.append(variant)
        group.actions.append(action)
        group.size += size
    if group:
        yield group


async def _prepare(
    call: Call, cluster: Cluster, draft: Draft, ambient: Values
) -> tuple[Values, Variant, Submit]:
    if max(map(len, (draft.script, *draft.options))) > batch.MAX_SCRIPT_BYTES:
        raise error(f"a script may have at most {batch.MAX_SCRIPT_BYTES >> 20} MiB")
    if any(0 in word for word in (*draft.options, *draft.arguments, draft.path)):
        raise error("an option, an argument or a path may not hold a NUL")
    words, arguments = list(map(from_bytes, draft.options)), list(map(from_bytes, draft.arguments))
    (given, stray), path = SBATCH.parse(words), from_bytes(draft.path)
    script = batch.wrapped(given, arguments) or batch.checked(draft.script)
    values = batch.values_of(call, SBATCH, script, ambient, given)
    if stray or (stray := [name for name in _NOT_FOR_PROGRAMS if name in values]):
        raise error(f"{stray[0][:100]!r} is not an option that the API can pass on")
    await cluster.confirm_name(values.get("clusters", ()))
    action = await batch.action_for(call, values, path)
    line = gathering.submit_line(["sbatch", *words, *filter(None, [path]), *arguments])
    return values, Variant(script, tuple(draft.arguments), line), action

"""Which jobs and nodes an event is about."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shoal_messages import events as e
from shoal_syntax import hostlist


def type_name(kind: type[e.Event]) -> str:
    return str(kind.__struct_config__.tag)


def of_kinds(events: Iterable[e.Event], *kinds: type[e.Event]) -> Iterator[Any]:
    """Many times quicker than `match`, where few events are of these kinds."""
    return (event for event in events if type(event) in kinds)


def jobs_in(event: e.Event) -> Sequence[int]:
    if job := getattr(event, "job", 0):
        return (job, event.into) if isinstance(event, e.ArraySplit) else (job,)
    return (event.array,) if isinstance(event, e.ArrayThrottled) else getattr(event, "jobs", ())


def nodes_in(event: e.Event) -> Sequence[str]:
    if shares := getattr(event, "shares", None):
        return [share.node for share in shares]
    if isinstance(event, e.NodesRedefined):
        return hostlist.expand(event.group.names)
    if nodes := getattr(event, "nodes", ""):
        return hostlist.expand(nodes)
    if node := getattr(event, "node", ""):
        return (node,)
    return (event.actor.removeprefix("node:"),) if event.actor.startswith("node:") else ()

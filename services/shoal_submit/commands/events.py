"""`shoal events`: who did what, and when."""

import asyncio
import re
from fnmatch import filter as matching
from typing import Any, get_args

import msgspec

from shoal_bus.calls import Unreachable
from shoal_bus.fairness import gathered, in_parts
from shoal_messages.answers import Error
from shoal_messages.events import Event
from shoal_messages.queries import Entry, JobFilter, ListEvents, Place
from shoal_messages.requests import Selection
from shoal_submit import filters, identity
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import error
from shoal_submit.fields.model import Style
from shoal_submit.options import Command, Option, Values, listed
from shoal_syntax.jobids import JobRef
from shoal_syntax.quantities import parse_list
from shoal_syntax.text import printable

_FOLLOW_PATIENCE_S = 86_400  # For the cluster to come back.
_LONGEST_VALUE = 120
_SHOWN_AS = {"spec": "name", "terms": "partition"}
_TYPES = [str(kind.__struct_config__.tag) for kind in get_args(Event)]


async def run(call: Call, cluster: Cluster, values: Values, _operands: list[str]) -> int:
    wanted, style, is_away = await _question(call, cluster, values), Style.of(call), False
    while True:
        try:
            page, is_away = await cluster.events(wanted), False
        except Unreachable as cause:
            if "follow" not in values:
                raise
            if not is_away:
                call.complain(f"{{command}}: waiting, because {cause}")
                call.checkpoint(_FOLLOW_PATIENCE_S)
            is_away = True
            await asyncio.sleep(1)
            continue
        if wanted.after > Place(page.end + 1, 0):
            raise error(f"Position {wanted.after} is past the log's end, at {page.end}")
        call.print(*await _lines(page.entries, values, style))
        if not (page.more or "follow" in values):
            return 0
        call.resume.place = page.reached
        call.checkpoint(_FOLLOW_PATIENCE_S if "follow" in values else 10)
        await call.drained()
        wanted = msgspec.structs.replace(wanted, after=page.reached, wait=not page.more)


async def _question(call: Call, cluster: Cluster, values: Values) -> ListEvents:
    if empty := [name for name, value in values.items() if value == ()]:
        raise error(f"Invalid --{empty[0]} specification", hint="the list is empty")
    try:
        uids = [await identity.id_of(name) for name in values.get("user", ())]
        since = call.moment(values["since"], past=True) if "since" in values else 0
    except KeyError:
        raise error(f"Invalid user: {','.join(values['user'])}") from None
    except ValueError as problem:
        raise error("Invalid --since specification", hint=str(problem)) from None
    return ListEvents(
        after=call.resume.place or values.get("after", Place()),
        since=since,
        jobs=await _ids(cluster, values.get("job", ())),
        uids=tuple(uids),
        nodes=frozenset(values.get("node", ())),
        types=values.get("type", ()),
    )


async def _lines(entries: list[Entry], values: Values, style: Style) -> list[str]:
    if "json" in values:
        return await gathered(map(_json, entries))
    return [
        await _line(entry, event, style)
        async for part in in_parts(entries)
        for entry in part
        if not _is_receipt(event := msgspec.json.decode(entry.event)) or "type" in values
    ]


def _json(entry: Entry) -> str:
    head = {"position": str(entry.place), "at": entry.at, "event": msgspec.Raw(entry.event)}
    return re.sub(
        "[\x7f-\x9f]", lambda c: f"\\u{ord(c[0]):04x}", msgspec.json.encode(head).decode()
    )


def _is_receipt(event: dict[str, Any]) -> bool:
    """A request's progress, and its answer if it succeeded, add nothing to its other events."""
    is_refusal = event["type"] == "request.answered" and event["answer"].get("refusals")
    return event["type"].startswith("request.") and not is_refusal


async def _line(entry: Entry, event: dict[str, Any], style: Style) -> str:
    kind, actor, _ = event.pop("type"), event.pop("actor", ""), event.pop("trace", "")
    if actor.startswith("user:"):
        uid = int(actor.removeprefix("user:"))
        actor = (await identity.identify(uid, uid))[0].name
    details = " ".join(
        f"{_SHOWN_AS.get(name, name)}={_brief(name, value, style)}" for name, value in event.items()
    )
    when = f"{style.moment(int(entry.at))}.{int(entry.at % 1 * 1000):03}"
    return printable(f"{entry.place!s:<9} {when} {actor:<14} {kind:<18} {details}")


def _brief(name: str, value: Any, style: Style) -> str:
    """--json has everything."""
    if name == "shares":
        value = [share["node"] for share in value]
    elif name == "deadline" or name.endswith("_at"):
        value = style.moment(int(value))
    elif name in ("put", "removed"):
        value = list(map(_entity, value))
    elif name in ("spec", "host") and isinstance(value, dict):
        value = value["name"]
    elif name == "terms":
        value = [terms["partition"] for terms in value]
    elif name == "exit":
        value = f"{value.get('code', 0)}:{value.get('signal', 0)}"
    if isinstance(value, list) and not any(isinstance(each, dict) for each in value):
        value = ",".join(map(str, value))
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _entity(entity: dict[str, Any]) -> str:
    names = filter(None, map(entity.get, ("name", "account", "user")))
    return f"{entity['type']}:{'/'.join(names)}"


def _place(text: str) -> Place:
    if not (match := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,9})", text)):
        raise ValueError("give a position as this command prints it, such as 120.3")
    return Place(int(match[1]), int(match[2]))


def _types(text: str) -> tuple[str, ...]:
    found = {pattern: matching(_TYPES, pattern) for pattern in parse_list(text)}
    if unknown := [pattern for pattern, names in found.items() if not names]:
        raise ValueError(f"{unknown[0]} matches none of: {' '.join(_TYPES)}")
    return tuple(name for names in found.values() for name in names)


async def _ids(cluster: Cluster, refs: tuple[JobRef, ...]) -> tuple[int, ...]:
    ids = [ref.id for ref in refs if not ref.tasks]
    if tasks := tuple(ref for ref in refs if ref.tasks):
        rows = cluster.jobs(JobFilter(Selection(refs=tasks), history=True))
        if not (holders := [row.id async for row in rows if filters.named_part(row, tasks)]):
            raise error(f"{Error.JOB_ID.value}: {tasks[0]}")
        ids += holders
    return tuple(ids)


EVENTS = Command(
    "shoal events",
    "",
    "Show who did what, and when.",
    (
        Option("--follow", "go on as more happens"),
        Option("--job=IDS", "only about these jobs or arrays", filters.parse_refs, repeats=True),
        listed("--user=USERS", "only by these users, or about their jobs"),
        Option("--node=HOSTS", "only about these nodes", filters.parse_hosts, repeats=True),
        Option("--type=TYPES", "only these types; `job*` is a pattern", _types, repeats=True),
        Option("--since=TIME", "from this time on"),
        Option("--after=POSITION", "resume after this event", _place),
        Option("--json", "print each event whole, as a line of JSON"),
    ),
    run,
)

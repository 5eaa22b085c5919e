"""The log as people read it: an index of what each turn is about, and pages of its events."""

import msgspec
from msgspec.structs import replace

from shoal_accounting.database import Connection
from shoal_accounting.sql import Statement
from shoal_bus.log import Log, Logged
from shoal_messages import events as e
from shoal_messages.mentions import jobs_in, nodes_in, type_name
from shoal_messages.queries import Entry, EventPage, ListEvents, Place
from shoal_state import State

_TURNS_PER_PAGE = 256
_EVENTS_PER_PAGE = 5000

TurnRow = tuple[int, float, list[str]]


def turn_row(state: State, logged: Logged) -> TurnRow:
    """Call just after the turn has been folded, while each of its jobs, or its array, is known."""
    events = logged.turn.events
    ids = {job for event in events for job in jobs_in(event)}
    jobs = [state.jobs[job] for job in ids if job not in state.arrays]
    uids = {job.spec.user.uid for job in jobs}
    uids.update(state.arrays[job].uid for job in ids if job in state.arrays)
    topics = {
        *(f"type:{type_name(kind)}" for kind in set(map(type, events))),
        *(f"node:{name}" for name in {name for event in events for name in nodes_in(event)}),
        *(f"user:{uid}" for uid in uids),
        *(f"job:{job}" for job in ids | {job.array_id for job in jobs} if job),
        *(actor for actor in {event.actor for event in events} if actor.startswith("user:")),
    }
    return logged.checkpoint.position, logged.turn.at, list(topics)


async def position_before(connection: Connection, moment: float, end: int) -> int:
    later = "SELECT position FROM shoal.turns WHERE at >= $1 ORDER BY at, position LIMIT 1"
    return min((await connection.fetchval(later, moment) or end + 1) - 1, end)


class Trail:
    def __init__(self, journal: Log, connection: Connection) -> None:
        self._journal, self._connection = journal, connection

    async def page(self, wanted: ListEvents, end: int, only_uid: int | None) -> EventPage:
        """With `only_uid`, that user may see only their own doings and jobs."""
        after = wanted.after
        if wanted.since:
            after = max(
                after, Place(await position_before(self._connection, wanted.since, end) + 1, 0)
            )
        positions = await self._positions(wanted, after.position, end)
        entries: list[tuple[Place, float, e.Event]] = []
        reached = end if len(positions) < _TURNS_PER_PAGE else positions[-1]
        async for position, turn in self._journal.turns(positions):
            entries += (
                (Place(position, number), turn.at, event)
                for number, event in enumerate(turn.events if turn.at >= wanted.since else (), 1)
                if _is_wanted(event, wanted) and (position, number) > after
            )
            if len(entries) >= _EVENTS_PER_PAGE:
                reached = position
                break
        ids = {job for _, _, event in entries for job in jobs_in(event)}
        owners = (
            await self._owners(ids, wanted.jobs) if wanted.jobs or wanted.uids or only_uid else None
        )
        shown = (
            Entry(place, at, msgspec.json.encode(part))
            for place, at, event in entries
            if (part := event if owners is None else _narrowed(event, owners, wanted, only_uid))
        )
        return EventPage(list(shown), max(after, Place(reached + 1, 0)), reached < end, end)

    async def _positions(self, wanted: ListEvents, first: int, last: int) -> list[int]:
        statement = Statement(now=0)
        statement.within("position", (first, last))
        kinds = {
            "job": wanted.jobs,
            "user": wanted.uids,
            "node": wanted.nodes,
            "type": wanted.types,
        }
        for kind, values in kinds.items():
            statement.overlaps("topics", tuple(f"{kind}:{value}" for value in values))
        sql = f"""SELECT position FROM shoal.turns WHERE {" AND ".join(statement.conditions)}
            ORDER BY position LIMIT {_TURNS_PER_PAGE}"""
        return [row[0] for row in await self._connection.fetch(sql, *statement.parameters)]

    async def _owners(self, ids: set[int], named: tuple[int, ...]) -> dict[int, int]:
        """Of those jobs that are named, or whose arrays are."""
        sql = """SELECT id, uid FROM shoal.jobs WHERE id = ANY($1::bigint[])
            AND (cardinality($2::bigint[]) = 0 OR ARRAY[id, array_id] && $2)"""
        return {row[0]: row[1] for row in await self._connection.fetch(sql, list(ids), named)}


def _is_wanted(event: e.Event, wanted: ListEvents) -> bool:
    if wanted.types and type_name(type(event)) not in wanted.types:
        return False
    return not wanted.nodes or not wanted.nodes.isdisjoint(nodes_in(event))


def _narrowed(
    event: e.Event, owners: dict[int, int], wanted: ListEvents, only_uid: int | None
) -> e.Event | None:
    """An event on many jobs keeps only those that are asked about, and may be seen."""
    by_one_named = not wanted.uids or any(event.actor == f"user:{uid}" for uid in wanted.uids)
    if not (ids := jobs_in(event)):
        may_see = only_uid is None or event.actor == f"user:{only_uid}"
        return event if may_see and by_one_named and not wanted.jobs else None
    kept = [
        job
        for job in ids
        if job in owners
        and only_uid in (None, owners[job])
        and (by_one_named or owners[job] in wanted.uids)
    ]
    return (replace(event, jobs=kept) if hasattr(event, "jobs") else event) if kept else None

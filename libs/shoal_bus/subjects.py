"""The subjects on the bus, and which of them each role may use."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    SUBMIT = "submit"
    SCHEDULER = "scheduler"
    AGENT = "agent"
    ACCOUNTING = "accounting"
    OPERATOR = "operator"  # For backups, and for looking into faults.
    AUDITOR = "auditor"


INBOX = "shoal.inbox"  # The scheduler's. Followed by the sender's role.
LEADER = "shoal.leader"  # Answers with the time. Followed by a term, it is one scheduler's own.
ROLL_CALL = "shoal.roll_call"
ORDERS = "shoal.orders"  # Followed by an agent's session.
QUERIES = "shoal.queries"
REPLIES = "_INBOX"  # Followed by the role that asked.

API = "$JS.API"
AUDIT_API = "shoal.audit"  # What auditors have in its place.

LOG, PAYLOADS, SNAPSHOTS = "LOG", "PAYLOADS", "SNAPSHOTS"


def inbox(sender: Role) -> str:
    return f"{INBOX}.{sender}"


def stored_in(stream: str, kind: str = "*") -> str:
    return f"shoal.{stream.lower()}.{kind}"


def usage_subject(node: str) -> str:
    """Where a node answers for live usage; with no name, where every node does."""
    return f"shoal.usage.{node.encode().hex() or '*'}"


def api(verb: str, stream: str) -> str:
    return f"{API}.{verb}.{stream}"


def _may(verbs: str, *streams: str) -> list[str]:
    return [api(verb, stream) for verb in verbs.split() for stream in streams]


def _replies(*roles: Role) -> list[str]:
    return [f"{REPLIES}.{role}.>" for role in roles]


_READ = "STREAM.INFO STREAM.MSG.GET"
_FETCH = _may("STREAM.MSG.GET DIRECT.GET", PAYLOADS)
_FOLLOW = [
    *_may(_READ, LOG, SNAPSHOTS),
    api("CONSUMER.CREATE", LOG),
    api("CONSUMER.MSG.NEXT", f"{LOG}.*"),
]
_STEPS = "shoal.steps.>"

AUDIT_SERVICES = _may(_READ, LOG)


class Rights(NamedTuple):
    publish: list[str]
    subscribe: list[str]


RIGHTS = {
    Role.SUBMIT: Rights(
        [
            *(inbox(Role.SUBMIT), LEADER, QUERIES, _STEPS, usage_subject("")),
            *(stored_in(PAYLOADS), *_FETCH, api("STREAM.MSG.DELETE", PAYLOADS)),
            api("STREAM.INFO", LOG),
            *_replies(Role.AGENT, Role.ACCOUNTING),
        ],
        [*_replies(Role.SUBMIT), ROLL_CALL, _STEPS],
    ),
    Role.SCHEDULER: Rights(
        [
            *(LEADER, f"{LEADER}.*", ROLL_CALL, f"{ORDERS}.>", f"{REPLIES}.>"),
            *(stored_in(LOG), stored_in(SNAPSHOTS), *_FOLLOW),
            *_may("STREAM.CREATE", LOG, PAYLOADS, SNAPSHOTS),
            *_may(f"{_READ} STREAM.PURGE STREAM.MSG.DELETE", PAYLOADS),
            api("STREAM.PURGE", SNAPSHOTS),
        ],
        [*_replies(Role.SCHEDULER), f"{INBOX}.*", LEADER, f"{LEADER}.*", ROLL_CALL],
    ),
    Role.AGENT: Rights(
        [inbox(Role.AGENT), LEADER, _STEPS, *_FETCH, *_replies(Role.SUBMIT)],
        [*_replies(Role.AGENT), ROLL_CALL, f"{ORDERS}.>", _STEPS, usage_subject("")],
    ),
    Role.ACCOUNTING: Rights(
        [inbox(Role.ACCOUNTING), LEADER, *_FOLLOW, *_replies(Role.SUBMIT)],
        [*_replies(Role.ACCOUNTING), ROLL_CALL, QUERIES],
    ),
    Role.OPERATOR: Rights([">"], [">"]),
    Role.AUDITOR: Rights([f"{AUDIT_API}.>"], [f"{REPLIES}.>"]),
}

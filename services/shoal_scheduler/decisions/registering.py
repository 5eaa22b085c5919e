"""sacctmgr: changes to accounts, users and qualities of service."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, TypeVar

from msgspec.structs import replace

from shoal_config.keys import parse_name, parse_preemption
from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Refused
from shoal_messages.jobs import DEFAULT_QOS
from shoal_messages.limits import BY_SPELLING, parse_amounts
from shoal_messages.policy import ROOT, Association, Entity, Level, Member, Qos
from shoal_messages.requests import Administer, Caller
from shoal_scheduler.decisions import reserving
from shoal_scheduler.decisions.books import Books
from shoal_state import Job
from shoal_state.register import Register
from shoal_syntax.durations import parse_seconds
from shoal_syntax.quantities import parse_choice, parse_count, parse_list

MAX_DEPTH = 32

Limited = TypeVar("Limited", Association, Qos)
Changes = Iterator[Entity]


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(parse_name, parse_list(text.lower())))


def _factor(text: str) -> float:
    if not 0 <= (factor := float(text)) <= 1e6:
        raise ValueError(f"{text} is not from 0 to 1,000,000")
    return factor


def _level(text: str) -> Level:
    levels = {each.name: each for each in Level} | {"ADMIN": Level.ADMINISTRATOR}
    return levels[parse_choice(text, levels)]


_SETTINGS: dict[type, dict[str, tuple[str, Callable[[str], Any]]]] = {
    Association: {
        "fairshare": ("shares", lambda text: 1 if text == "-1" else parse_count(text)),
        "qos": ("qos", _names),
        "defaultqos": ("default_qos", lambda text: "" if text == "-1" else text.lower()),
        "description": ("description", str),
        "organization": ("organization", str),
        "parent": ("parent", str.lower),
    },
    Qos: {
        "description": ("description", str),
        "priority": ("priority", lambda text: 0 if text == "-1" else parse_count(text)),
        "preempt": ("preempts", _names),
        "preemptmode": (
            "preemption",
            lambda text: None if text.lower() == "cluster" else parse_preemption(text),
        ),
        "gracetime": ("grace_s", lambda t: parse_count(t) if t.isdigit() else parse_seconds(t)),
        "usagefactor": ("usage_factor", _factor),
        "flags": ("flags", lambda t: tuple(parse_choice(f, ("DenyOnLimit",)) for f in _names(t))),
    },
}
_OF_A_MEMBER = ("defaultaccount", "adminlevel")


def administer(books: Books, caller: Caller, action: Administer) -> Answer:
    state = books.state
    level = state.register.level(caller, state.config)
    if level < (Level.ADMINISTRATOR if "adminlevel" in action.settings else Level.OPERATOR):
        raise Refused(Error.ACCESS_DENIED, "that takes a higher AdminLevel than yours")
    if action.kind == "reservation":
        return reserving.administer(books, action)
    try:
        if action.verb == "delete":
            event = e.PolicyChanged(*_deletions(books, action))
        else:
            make = {"account": _accounts, "user": _users, "qos": _qualities}[action.kind]
            event = e.PolicyChanged(put=tuple(make(state.register, action)))
    except ValueError as problem:
        raise Refused(Error.CONFIGURATION, str(problem)) from None
    if (event.put or event.removed) and not action.dry_run:
        books.emit(event)
    return Answer(lines=tuple(map(_described, event.removed or event.put)))


def _described(entity: Entity) -> str:
    if isinstance(entity, Association):
        return f"A = {entity.account:<20} " + f"U = {entity.user}" * bool(entity.user)
    return entity.name


def _amended(register: Register, entity: Limited, settings: dict[str, str]) -> Limited:
    for key, text in settings.items():
        name = key.rstrip("+-")
        if (limit := BY_SPELLING.get(name)) and (
            isinstance(entity, Qos) or limit.association_codes
        ):
            amounts = entity.limits.get(limit.name, {}) | parse_amounts(limit, text)
            kept = {resource: most for resource, most in amounts.items() if most is not None}
            limits = entity.limits | {limit.name: kept}
            entity = replace(entity, limits={name: each for name, each in limits.items() if each})
        elif name in _SETTINGS[type(entity)]:
            field, parse = _SETTINGS[type(entity)][name]
            if isinstance(value := parse(text), tuple):
                old = getattr(entity, field)
                if old is None and isinstance(entity, Association):
                    old = register.allowed_qos(entity.above)
                value = reserving.edited(old, key, value)
            entity = replace(entity, **{field: value})
        else:
            raise ValueError(f"{name} cannot be set on that")
    is_qos = isinstance(entity, Qos)
    named = (
        entity.preempts if isinstance(entity, Qos) else (*(entity.qos or ()), entity.default_qos)
    )
    if unknown := set(named) - {"", *register.qos}:
        raise ValueError(f"there is no QOS {unknown.pop()}" + " to preempt" * is_qos)
    return entity


def _qualities(register: Register, action: Administer) -> Changes:
    for name in map(parse_name, action.names):
        if (name in register.qos) != (action.verb == "add"):
            new = _amended(register, register.qos.get(name) or Qos(name, name), action.settings)
            if circle := {*action.names, *register.preemptors_of(name)} & set(new.preempts):
                raise ValueError(f"{name} and {circle.pop()} would preempt each other")
            yield new


def _accounts(register: Register, action: Administer) -> Changes:
    for name in map(parse_name, action.names):
        old = register.associations.get((name, ""))
        if (old is None) != (action.verb == "add"):
            continue
        parent = action.settings.get("parent", ROOT).lower()
        fresh = Association(name, parent=parent, description=name, organization=name)
        new = _amended(register, old or fresh, action.settings)
        if name != ROOT or new.parent:
            if new.above not in register.associations:
                raise ValueError(f"there is no account {new.parent}")
            above = register.accounts_above(new.above)
            if name in above or len(above) + _height(register, name) > MAX_DEPTH:
                raise ValueError(f"{name} would be under itself, or over {MAX_DEPTH} levels deep")
        yield new


def _height(register: Register, account: str) -> int:
    below = (each.account for each in register.associations.values() if each.parent == account)
    return 1 + max((_height(register, name) for name in below), default=0)


def _users(register: Register, action: Administer) -> Changes:
    settings = {key: text for key, text in action.settings.items() if key not in _OF_A_MEMBER}
    default, level = (action.settings.get(key, "").lower() for key in _OF_A_MEMBER)
    accounts = action.accounts or ((default,) if default and action.verb == "add" else ())
    if "parent" in settings:
        raise ValueError("only an account has a Parent")
    if action.verb == "add":
        if not accounts:
            raise ValueError("a new user needs Account=NAME")
        if unknown := [name for name in accounts if (name, "") not in register.associations]:
            raise ValueError(f"there is no account {unknown[0]}; add that first")
        wanted = product(accounts, map(parse_name, action.names))
        chosen = [Association(*key) for key in wanted if key not in register.associations]
    else:
        chosen = _associations_of(register, action)
    if settings or action.verb == "add":
        yield from (_amended(register, each, settings) for each in chosen)
    keys = {each.key for each in chosen} | register.associations.keys()
    for name, account in {each.user: each.account for each in reversed(chosen)}.items():
        old = register.members.get(name)
        new = old or Member(name, account)
        new = Member(name, default or new.default_account, _level(level) if level else new.level)
        if (new.default_account, name) not in keys:
            raise ValueError(f"{name} is not in the account {default}")
        if new != old:
            yield new


def _associations_of(register: Register, action: Administer) -> list[Association]:
    return [
        each
        for each in register.associations.values()
        if each.user
        and (each.user in action.names or not action.names)
        and (each.account in action.accounts or not action.accounts)
    ]


def _deletions(books: Books, action: Administer) -> tuple[tuple[Entity, ...], tuple[Entity, ...]]:
    """What is put, and what is removed."""
    register, names = books.state.register, set(action.names)
    if action.kind == "qos":
        if DEFAULT_QOS in names:
            raise ValueError(f"{DEFAULT_QOS} cannot be deleted")
        removed = tuple(qos for qos in register.qos.values() if qos.name in names)
        _refuse_if_used(books.quotas.jobs_concerning(removed))
        return tuple(_without_qos(register, names)), removed
    gone = _associations_of(register, action)
    if action.kind == "account":
        everyone = register.associations.values()
        gone = [each for each in everyone if names & register.accounts_above(each.key)]
    keys = {each.key for each in gone}
    if (ROOT, ROOT) in keys:
        raise ValueError("root cannot be deleted")
    theirs = books.quotas.jobs_concerning(each for each in gone if each.user)
    _refuse_if_used(job for job in theirs if register.payer(job.spec) in keys)
    left = {user: account for account, user in register.associations if (account, user) not in keys}
    homeless = [m for m in register.members.values() if (m.default_account, m.name) in keys]
    moved = (replace(m, default_account=left[m.name]) for m in homeless if m.name in left)
    return tuple(moved), (*gone, *(member for member in homeless if member.name not in left))


def _refuse_if_used(jobs: Iterator[Job]) -> None:
    if job := next(jobs, None):
        raise ValueError(f"job {job.label} uses it; wait for that, or cancel it")


def _without_qos(register: Register, names: set[str]) -> Changes:
    for each in register.associations.values():
        if names & {*(each.qos or ()), each.default_qos}:
            kept = each.qos and tuple(name for name in each.qos if name not in names)
            yield replace(
                each, qos=kept, default_qos=each.default_qos * (each.default_qos not in names)
            )
    for qos in register.qos.values():
        if qos.name not in names and names & set(qos.preempts):
            yield replace(qos, preempts=tuple(name for name in qos.preempts if name not in names))

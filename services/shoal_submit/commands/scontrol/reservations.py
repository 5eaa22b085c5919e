"""scontrol's create, update, delete and show, for reservations."""

from collections.abc import Callable
from typing import Literal

from shoal_config.keys import parse_name
from shoal_config.model import Config
from shoal_messages.answers import Error
from shoal_messages.policy import Reservation
from shoal_messages.requests import Administer
from shoal_submit import identity
from shoal_submit.commands.scontrol.words import Context, keyword
from shoal_submit.failures import Failure, error
from shoal_submit.fields.model import Style
from shoal_submit.fields.texts import NULL
from shoal_submit.job_options import parse_nodelist, parse_text
from shoal_syntax import hostlist
from shoal_syntax.durations import padded
from shoal_syntax.quantities import parse_list

NAME = "ReservationName"
_ADJUSTABLE = ("Duration", "Users", "Accounts", "Flags")  # By += and -=.
_KEYS = (NAME, "StartTime", "EndTime", "Nodes", "NodeCnt", "PartitionName", *_ADJUSTABLE)
_FAILED = {
    "add": "Error creating the reservation",
    "modify": "slurm_update error",
    "delete": "Error deleting the reservation",
}


async def change(
    verb: Literal["add", "modify", "delete"], context: Context, words: list[str]
) -> int:
    if words and "=" not in words[0]:
        if not keyword(words[0], ["reservations"]):
            raise Failure(
                f"Invalid entity: {words[0]}", hint="nodes and partitions come from slurm.conf"
            )
        words = words[1:]
    parsers: dict[str, Callable[[str], object]] = {
        NAME: parse_name,
        "StartTime": context.call.moment,
        "EndTime": context.call.moment,
        "Nodes": parse_nodelist,
    }
    settings = {}
    for word in words:
        key, _, value = word.partition("=") if "=" in word else (NAME, "", word)
        stem = key.rstrip("+-")
        if not (name := keyword(stem, _KEYS)):
            raise error(f"Unknown parameter '{word}'", hint=f"use these: {', '.join(_KEYS)}")
        if key[len(stem) :] not in (("", "+", "-") if name in _ADJUSTABLE else ("",)):
            raise error(f"Invalid {name}: {word}", hint=f"+= and -= suit {', '.join(_ADJUSTABLE)}")
        try:
            settings[name.lower() + key[len(stem) :]] = str(parsers.get(name, parse_text)(value))
        except ValueError as problem:
            raise error(f"Invalid {name}: {value[:100]}", hint=str(problem)) from None
    await _check_users(verb, settings)
    names = (settings.pop(NAME.lower(), ""),)
    answer = await context.cluster.ask(Administer(verb, "reservation", names, settings=settings))
    if answer.refusals:
        refusal = answer.refusals[0]
        raise Failure(f"{_FAILED[verb]}: {refusal.error.value}", hint=refusal.hint)
    if verb != "delete":
        context.call.print(
            f"Reservation created: {answer.lines[0]}" if verb == "add" else "Reservation updated."
        )
    return 0


async def _check_users(verb: str, settings: dict[str, str]) -> None:
    """A slip would keep the nodes for nobody. A user who has since left may still be taken off."""
    listed = (name for key in ("users", "users+") for name in parse_list(settings.get(key, "")))
    for name in (name.removeprefix("-") for name in listed):
        try:
            await identity.id_of(name)
        except KeyError:
            hint = f"there is no user {name}"
            raise Failure(f"{_FAILED[verb]}: {Error.USER_ID.value}", hint=hint) from None


def record(reservation: Reservation, config: Config, style: Style) -> list[str]:
    r, groups = reservation, config.groups_by_node
    members = [groups[name] for name in hostlist.expand(r.nodes) if name in groups]
    cores = sum(group.cpus // group.cpus_per_core for group in members)
    return [
        f"ReservationName={r.name} StartTime={style.moment(r.start)} "
        f"EndTime={style.moment(r.end)} Duration={padded(r.end - r.start)}",
        f"Nodes={r.nodes} NodeCnt={len(members)} CoreCnt={cores} Features={NULL} "
        f"PartitionName={NULL} Flags={','.join(dict.fromkeys((*r.flags, 'SPEC_NODES')))}",
        f"TRES=cpu={sum(group.cpus for group in members)}",
        f"Users={','.join(r.users) or NULL} Groups={NULL} Accounts={','.join(r.accounts) or NULL} "
        f"Licenses={NULL} State={'ACTIVE' if r.start <= style.now else 'INACTIVE'}",
    ]

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shoal_messages.limits import BY_SPELLING, LIMITS, Scope
from shoal_messages.policy import ROOT, Association, Payer
from shoal_messages.queries import PolicyView
from shoal_messages.requests import Administer
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands.scontrol.words import keyword
from shoal_submit.failures import Failure, error
from shoal_submit.fields.policy import ASSOCIATION_FIELDS, QOS_FIELDS, Standing
from shoal_submit.job_options import parse_text
from shoal_submit.options import HELP_WITH_H, NO_JSON, VERBOSE, Command, Option, Values
from shoal_submit.tables import TABLE_OPTIONS, Heading, by_name, table
from shoal_syntax.quantities import parse_list

_VERBS: dict[str, Any] = {"show": "show", "list": "show", "add": "add", "create": "add"}
_VERBS |= {"modify": "modify", "update": "modify", "delete": "delete", "remove": "delete"}
_KINDS: dict[str, Any] = {"accounts": "account", "acct": "account", "associations": "association"}
_KINDS |= {"users": "user", "qos": "qos", "clusters": "cluster"}
_CONDITIONS = {"names": "name", "accounts": "account", "acct": "account", "users": "user"}
_CONDITIONS |= {"clusters": "cluster", "format": "format"}
_SETTINGS = {"shares": "fairshare", "qoslevel": "qos", "defqos": "defaultqos"} | {
    name: name
    for name in [
        "adminlevel",
        "defaultaccount",
        "defaultqos",
        "description",
        "fairshare",
        "flags",
        "gracetime",
        "organization",
        "parent",
        "preempt",
        "preemptmode",
        "priority",
        "usagefactor",
    ]
}
_KEYS = ", ".join([*dict.fromkeys(_SETTINGS.values()), *LIMITS])
_OWN_LIMITS = ",".join(name for name, limit in LIMITS.items() if limit.association_codes)
_OF_ASSOCIATION = f"Cluster,Account,User,Partition,Share,{_OWN_LIMITS},QOS,DefaultQOS"
_FORMATS = {
    "association": _OF_ASSOCIATION,
    "account": "Account,Description,Organization",
    "user": "User,DefaultAccount,AdminLevel",
    "cluster": f"Cluster,Share,{_OWN_LIMITS},QOS,DefaultQOS",
    "qos": f"Name,Priority,GraceTime,Preempt,PreemptMode,Flags,UsageFactor,{','.join(LIMITS)}",
}
_DOING = {"add": "Adding", "modify": "Modified", "delete": "Deleting"}


class _Words(Struct):
    where: dict[str, tuple[str, ...]] = {}
    settings: dict[str, str] = {}
    flags: set[str] = set()


async def run(call: Call, cluster: Cluster, values: Values, operands: list[str]) -> int:
    if operands == ["dump"]:
        view = await cluster.policy()
        call.write(msgspec.json.encode([*view.qos, *view.associations, *view.members]) + b"\n")
        return 0
    verb, kind = (
        table_of.get(keyword(word, table_of) or "")
        for word, table_of in zip([*operands, "", ""], (_VERBS, _KINDS), strict=False)
    )
    if not (verb and kind):
        hint = "use add, modify, delete or show, and then account, user, association or qos"
        raise error(f"invalid keyword: {' '.join(operands[:2])}", hint=hint)
    words, name = _parse(verb, kind, operands[2:]), (await cluster.config()).rules.cluster
    is_here = name in words.where.get("cluster", (name,))
    if verb == "show":
        with_associations = "associations" in values or "withassoc" in words.flags
        view = await cluster.policy()
        rows = _rows(view, name, kind, words, with_associations) if is_here else []
        default = _FORMATS[kind] + f",{_OF_ASSOCIATION}" * (
            with_associations and kind in ("user", "account")
        )
        chosen = ",".join(words.where.get("format", ())) or default
        fields = ASSOCIATION_FIELDS | (_indented(view) if "tree" in words.flags else {})
        call.print(*table(QOS_FIELDS if kind == "qos" else fields, chosen, rows, values))
        return 0
    if (verb, kind) == ("add", "cluster") and is_here:
        return 0  # The first step of every guide.
    if kind in ("association", "cluster") or not is_here:
        hint = f"this cluster is {name}, by its slurm.conf; change users, accounts or QOS in it"
        raise error(f"cannot {verb} that", hint=hint)
    names, accounts = words.where.get(kind, ()), words.where.get("account", ())
    if not (names or (kind == "user" and accounts and verb != "add")):
        raise Failure(f" Need name of {kind} to {verb}.")
    return await _change(
        call, cluster, Administer(verb, kind, names, accounts, words.settings), values
    )


async def _change(call: Call, cluster: Cluster, action: Administer, values: Values) -> int:
    answer = await cluster.ask(replace(action, dry_run="immediate" not in values))
    if answer.refusals:
        raise error(answer.refusals[0].hint)
    if not answer.lines:
        raise Failure(
            " Nothing new added."
            if action.verb == "add"
            else f" Nothing {action.verb.replace('y', 'ie')}d"
        )
    if "quiet" not in values:
        names = [f"  {line}" for line in answer.lines if " = " not in line]
        pairs = [f"  {line}" for line in answer.lines if " = " in line]
        between = [" Associations ="] * bool(names and pairs)
        call.print(f" {_DOING[action.verb]} {action.kind}(s)", *names, *between, *pairs)
    if "immediate" in values:
        return 0
    call.write(b"Would you like to commit changes?\n(N/y): ")
    if (await call.read_line()).strip().lower() not in ("y", "yes"):
        call.print(" Changes Discarded")
        return 1
    if refusals := (await cluster.ask(action)).refusals:
        raise error(refusals[0].hint)
    return 0


def _parse(verb: str, kind: str, operands: list[str]) -> _Words:
    words, setting = _Words(), verb == "add"
    for word in operands:
        key, equals, value = word.partition("=")
        value = value.strip("'\"")
        if not equals and word.lower() in ("where", "set", "withassoc", "tree", "woplimits"):
            words.flags.add(word.lower())
            setting = word.lower() == "set" or (setting and word.lower() != "where")
            continue
        key, value = (key.lower(), value) if equals else ("names", word)
        stem = key.rstrip("+-")
        if (verb == "add" or not setting) and (found := keyword(stem, _CONDITIONS, shortest=2)):
            what = _CONDITIONS[found].replace("name", kind)
            items = parse_list(value if what in ("user", "format") else value.lower())
            words.where[what] = words.where.get(what, ()) + items
        elif setting and (stem in BY_SPELLING or (found := keyword(stem, _SETTINGS, shortest=2))):
            name = stem if stem in BY_SPELLING else _SETTINGS[str(found)]
            try:
                words.settings[name + key[len(stem) :]] = parse_text(value)
            except ValueError as problem:
                raise error(f"Invalid {stem}", hint=str(problem)) from None
        else:
            known = _KEYS if setting else ", ".join(_CONDITIONS)
            raise Failure(
                f" Unknown {'option' if setting else 'condition'}: {word}", hint=f"use {known}"
            )
    return words


def _rows(view: PolicyView, cluster: str, kind: str, words: _Words, in_full: bool) -> list[object]:
    where = words.where
    if kind == "qos":
        return [qos for qos in view.qos if qos.name in where.get("qos", (qos.name,))]
    members = {member.name: member for member in view.members}
    tree = _down_the_tree(view.associations)
    rows = [
        Standing(cluster, each, account, members.get(each.user))
        for each, account in (tree if "woplimits" in words.flags else _with_inherited(tree))
        if each.account in where.get("account", (each.account,))
        and each.user in where.get("user", (each.user,))
    ]
    if kind == "user":
        rows = sorted((row for row in rows if row.member), key=lambda row: row.association.user)
        return list(rows if in_full else {row.association.user: row for row in rows}.values())
    if kind == "cluster":
        return list(rows[:1])
    if kind == "account":
        rows.sort(key=lambda row: row.association.account)
    return [row for row in rows if in_full or kind == "association" or not row.association.user]


def _down_the_tree(associations: list[Association]) -> Iterator[tuple[Association, Association]]:
    """Each with its account: an account, its users, and then the accounts under it."""
    accounts = {each.account: each for each in associations if not each.user}
    for each in sorted(associations, key=lambda each: (_path(accounts, each.account), each.user)):
        yield each, accounts[each.account]


def _with_inherited(
    tree: Iterator[tuple[Association, Association]],
) -> Iterator[tuple[Association, Association]]:
    """A group's limit is shared by those below it, so it is not shown as each one's own."""
    seen: dict[Payer, Association] = {}
    for own, account in tree:
        above, limits = seen.get(own.above, own), dict(own.limits)
        for name, amounts in above.limits.items():
            if LIMITS[name].scope is not Scope.GROUP:
                limits[name] = amounts | limits.get(name, {})
        default_qos = own.default_qos or above.default_qos
        seen[own.key] = replace(own, limits=limits, default_qos=default_qos)
        yield seen[own.key], account


def _path(accounts: dict[str, Association], name: str) -> tuple[str, ...]:
    return () if name == ROOT else (*_path(accounts, accounts[name].parent), name)


def _indented(view: PolicyView) -> dict[str, Heading]:
    accounts = {each.account: each for each in view.associations if not each.user}

    def text(row: Standing) -> str:
        own = row.association
        return " " * (len(_path(accounts, own.account)) + bool(own.user)) + own.account

    return by_name(Heading("Account", -20, text))


SACCTMGR = Command(
    "sacctmgr",
    "add|modify|delete|show account|user|association|qos [NAMES] [where KEY=VALUE] [set KEY=VALUE]",
    "Show and change accounts, users, their limits, and qualities of service.",
    (
        Option("-i --immediate", "do not ask before making a change"),
        Option("-s --associations", "show each association of a user or an account"),
        *TABLE_OPTIONS,
        Option("-Q --quiet", "do not list the changes"),
        HELP_WITH_H,
        VERBOSE,
        *NO_JSON,
    ),
    run,
    more_help=f"\n{fill(f'Keys to set: {_KEYS}.', 100)}\n\n`sacctmgr dump` prints all as JSON.",
    examples={
        "add account physics": "a new account",
        "add user alice Account=physics": "let a user charge it",
        "modify account physics set GrpTRES=gres/gpu=8": "limit its jobs to 8 GPUs together",
        "show association format=Account,User,GrpTRES": "who may charge what, and the limits",
    },
)

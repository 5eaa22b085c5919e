"""Fair Tree: at each level, siblings rank by their shares over their usage, and users follow."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from math import inf

from msgspec.structs import replace

from shoal_messages.policy import ROOT, Association, Payer, ShareRow
from shoal_state.model import State


def share_rows(state: State, now: float) -> list[ShareRow]:
    """Each account, then its users, then its accounts. Users with no account are in root's."""
    strays = {key: Association(*key) for key in state.meters if key[0] == ROOT}
    children: dict[Payer, list[Association]] = defaultdict(list)
    for each in (strays | state.register.associations).values():
        children[each.above].append(each)
    usage: dict[Payer, float] = {}

    def measure(key: Payer) -> float:
        own = meter.read(now, state.config)[-1] if (meter := state.meters.get(key)) else 0
        usage[key] = own + sum(measure(child.key) for child in children.get(key, ()))
        return usage[key]

    def below(key: Payer, depth: int) -> Iterator[ShareRow]:
        siblings = sorted(children.get(key, ()), key=lambda each: (not each.user, each.key))
        shares = sum(each.shares for each in siblings) or 1
        for each in siblings:
            due, used = each.shares / shares, usage[each.key] / (usage[key] or 1)
            level = due and (due / used if used else inf)
            yield ShareRow(*each.key, depth, each.shares, due, usage[each.key], used, level)
            yield from below(each.key, depth + 1)

    top = ShareRow(ROOT, "", 0, 1, 0, measure((ROOT, "")), 1, inf)
    rows = {(row.account, row.user): row for row in (top, *below((ROOT, ""), 1))}

    def in_order(accounts: list[Payer]) -> Iterator[list[Payer]]:
        """Users that tie come together. Accounts that tie are merged."""
        keys = [child.key for account in accounts for child in children.get(account, ())]
        keys.sort(key=lambda key: -rows[key].level)
        for _, group in groupby(keys, lambda key: rows[key].level):
            tied = list(group)
            yield [key for key in tied if key[1]]
            yield from in_order([key for key in tied if not key[1]])

    rank = users = sum(bool(user) for _, user in rows)
    for tied in list(in_order([(ROOT, "")])):
        rows |= {key: replace(rows[key], fair_share=rank / users) for key in tied}
        rank -= len(tied)
    return list(rows.values())


def fair_shares(state: State, now: float) -> dict[Payer, float]:
    rows = share_rows(state, now)
    return {(row.account, row.user): row.fair_share for row in rows if row.fair_share}

"""sshare and sprio."""

import re
from collections.abc import Callable
from itertools import chain, repeat

from shoal_messages.policy import Factors, PriorityRow, ShareRow
from shoal_submit import filters, formats
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import error
from shoal_submit.options import CLUSTERS, HELP, NO_JSON, VERBOSE, Command, Option, Values, listed
from shoal_submit.tables import TABLE_OPTIONS, Heading, by_name, table
from shoal_syntax.text import printable

_SHARES = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG_SHARES = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS"


async def _sshare(call: Call, cluster: Cluster, values: Values, _operands: list[str]) -> int:
    await cluster.confirm_name(values.get("clusters", ()))
    everyone = (await cluster.policy(register=False, shares=True)).shares
    users, accounts = values.get("users", (call.user.name,)), values.get("accounts")
    rows = [
        row
        for row in everyone
        if (("all" in values or row.user in users) if row.user else "Users" not in values)
        and (not accounts or row.account in accounts)
    ]
    top, total = min((row.depth for row in rows), default=0), everyone[0].usage if everyone else 0

    def indented(row: ShareRow) -> str:
        return " " * (row.depth - top) * ("Users" not in values) + row.account

    fields = by_name(
        Heading("Account", -20, indented),
        Heading("User", 10, lambda row: row.user),
        Heading("RawShares", 10, lambda row: row.shares if row.depth else ""),
        Heading("NormShares", 11, lambda row: f"{row.share_fraction:f}"),
        Heading("RawUsage", 11, lambda row: round(row.usage)),
        Heading("NormUsage", 11, lambda row: f"{row.usage / (total or 1):f}" if row.depth else ""),
        Heading("EffectvUsage", 13, lambda row: f"{row.usage_fraction:f}"),
        Heading("FairShare", 10, lambda row: f"{row.fair_share:f}" if row.user else ""),
        Heading("LevelFS", 10, lambda row: f"{row.level:.7g}" if row.depth else ""),
    )
    chosen = values.get("format", _LONG_SHARES if "long" in values else _SHARES)
    call.print(*table(fields, chosen, rows, values))
    return 0


SSHARE = Command(
    "sshare",
    "",
    "Show shares, usage and fair-share factors.",
    (
        Option("-a --all", "show every user"),
        Option("-U --Users", "show users only"),
        listed("-A --accounts=NAMES", "only these accounts"),
        listed("-u --users=NAMES", "these users, and not you"),
        Option("-l --long", "add NormUsage and LevelFS"),
        Option("-o --format=FIELDS", f"any of {_LONG_SHARES}"),
        *TABLE_OPTIONS,
        CLUSTERS,
        HELP,
        VERBOSE,
        *NO_JSON,
    ),
    _sshare,
    examples={
        "-a": "every account's and user's share and usage",
    },
)

Part = tuple[str, Callable[[PriorityRow, Factors], object]]
_FACTOR_CODES = dict(zip("AFJPQ", ("AGE", "FAIRSHARE", "JOBSIZE", "PARTITION", "QOS"), strict=True))


def _factor(at: int, code: str) -> dict[str, Part]:
    title = _FACTOR_CODES[code]
    return {
        f"%{code}": (title, lambda row, weights: int(row.factors[at] * weights[at])),
        f"%{code.lower()}": (title, lambda row, _: f"{row.factors[at]:.7f}"),
    }


_PARTS: dict[str, Part] = {
    "%i": ("JOBID", lambda row, _: row.job),
    "%r": ("PARTITION", lambda row, _: row.partition),
    "%u": ("USER", lambda row, _: row.user),
    "%o": ("ACCOUNT", lambda row, _: row.account),
    "%n": ("QOSNAME", lambda row, _: row.qos),
    "%N": ("NICE", lambda row, _: row.nice),
    "%S": ("SITE", lambda *_: 0),
    "%Y": ("PRIORITY", lambda row, _: row.priority),
    "%y": ("PRIORITY", lambda row, _: f"{row.priority / (2**32 - 1):.8f}"),
} | {key: part for at, code in enumerate(_FACTOR_CODES) for key, part in _factor(at, code).items()}


def _default_format(values: Values, weights: Factors) -> str:
    codes = [
        c for c, weight in zip(_FACTOR_CODES, weights, strict=True) if weight or "long" in values
    ]
    if "norm" in values:
        return "%.15i %9r " + " ".join(f"%10{code.lower()}" for code in ("Y", *codes))
    parts = " ".join(f"%.10{code}" for code in ("Y", "S", *codes))
    return f"%.15i %9r %.8u %.8o {parts} %.10n %.11N" if "long" in values else f"%.15i %9r {parts}"


async def _sprio(call: Call, cluster: Cluster, values: Values, _operands: list[str]) -> int:
    await cluster.confirm_name(values.get("clusters", ()))
    view = await cluster.policy(
        register=False,
        priorities="weights" not in values,
        jobs=frozenset(ref.id for ref in values.get("jobs", ())),
        users=frozenset(values.get("users", ())),
    )
    columns = formats.parse_codes(
        values.get("format") or _default_format(values, view.weights), _PARTS
    )
    rows = [
        row
        for row in view.priorities
        if row.partition in values.get("partitions", (row.partition,))
    ]
    for sign, code in reversed(re.findall(r"([-+]?)([^,+-])", values.get("sort", "i"))):
        if not (part := _PARTS.get(f"%{code}")):
            raise error(f"Invalid sort specification: {code}")
        get = part[1]
        rows.sort(key=lambda row: get(row, view.weights), reverse=sign == "-")  # type: ignore[arg-type, return-value]
    heading = [] if "noheader" in values else [[column.field[0] for column in columns]]
    cells = (map(str, map(column.field[1], rows, repeat(view.weights))) for column in columns)
    footer = []
    if "weights" in values:
        shown = {"JOBID": "Weights", "SITE": 1} | dict(
            zip(_FACTOR_CODES.values(), map(int, view.weights), strict=True)
        )
        footer.append(
            ["" if c.field is _PARTS["%r"] else str(shown.get(c.field[0], "")) for c in columns]
        )
    lines = chain(heading, zip(*cells, strict=True), footer)
    await call.print_all(map(printable, formats.lines(columns, lines)))
    return 0


SPRIO = Command(
    "sprio",
    "",
    "Show the parts of waiting jobs' priorities.",
    (
        Option("-j --jobs=IDS", "only these jobs", filters.parse_refs, repeats=True),
        listed("-u --user --users=NAMES", "only these users' jobs", to="users"),
        listed("-p --partition=NAMES", "only these partitions", to="partitions"),
        Option("-l --long", "show every part"),
        Option("-n --norm", "show factors from 0 to 1"),
        Option("-w --weights", "show the weights"),
        Option("-o --format=FORMAT", f"fields by code: {' '.join(_PARTS)}", env="SPRIO_FORMAT"),
        Option("-S --sort=CODES", "sort by these; `-` reverses"),
        Option("-h --noheader", "print no heading"),
        CLUSTERS,
        HELP,
        VERBOSE,
    ),
    _sprio,
    examples={
        "-l -j 42": "what makes up job 42's priority",
    },
)

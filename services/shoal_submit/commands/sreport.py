from collections.abc import Callable, Sequence

from shoal_messages.queries import SumUsage
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.commands.scontrol.words import keyword
from shoal_submit.failures import error
from shoal_submit.fields.model import Style
from shoal_submit.options import CLUSTERS, HELP_WITH_H, VERBOSE, Command, Option, Values, refused
from shoal_submit.tables import TABLE_OPTIONS, Heading, by_name, table
from shoal_syntax.quantities import parse_list, parse_positive

_UNITS = {"minutes": 60, "seconds": 1, "hours": 3600, "percent": 0}
_REPORTS = {"cluster": "utilization", "user": "topusage"}
_KEYS = ("start", "end", "topcount", "accounts", "users", "format")


async def run(call: Call, cluster: Cluster, values: Values, operands: list[str]) -> int:
    subject = keyword(operands[0], _REPORTS) if len(operands) > 1 else None
    if not subject or not keyword(operands[1].replace("isation", "ization"), [_REPORTS[subject]]):
        raise error("Not valid report", hint="use `cluster utilization` or `user top`")
    if not (unit := keyword(values.get("time", "minutes"), _UNITS)):
        raise error("unknown time format", hint=f"use one of: {', '.join(_UNITS)}")
    settings = _settings(operands[2:])
    try:
        midnight, now = call.moment("today"), int(call.now())
        start = (
            call.moment(settings["start"], past=True) if "start" in settings else midnight - 86400
        )
        end = now if "start" in settings else midnight
        end = call.moment(settings["end"], past=True) if "end" in settings else end
        top = parse_positive(settings.get("topcount", "10"))
    except ValueError as problem:
        raise error(str(problem)) from None
    await cluster.confirm_name(values.get("clusters", ()))
    config, view = await cluster.config(), await cluster.policy(register=False, outages=True)
    if not view.shows_usage and subject == "cluster":
        raise error("Access/permission denied", hint="PrivateData keeps usage for operators")
    since, until = max(start, view.founded_at), min(end, now)

    def overlap(first: int, last: int) -> int:
        return max(min(last or now, until) - max(first, since), 0)

    used = await cluster.usage(SumUsage(since, until))
    whole = config.totals.cpus * overlap(since, until)

    def amount(seconds: float) -> object:
        return round(seconds / _UNITS[unit]) if _UNITS[unit] else f"{seconds / (whole or 1):.2%}"

    fields = by_name(
        Heading("Cluster", 9, lambda _: config.rules.cluster),
        Heading("Login", 9, lambda row: row[0]),
        Heading("Account", 15, lambda row: row[1]),
        Heading("Used", 10, lambda row: amount(row[2])),
    )
    if subject == "user":
        users = parse_list(settings.get("users", "")) if view.shows_usage else (call.user.name,)
        accounts = parse_list(settings.get("accounts", "").lower())
        rows: Sequence[object] = [
            (user, account, seconds)
            for user, account, seconds in used
            if user in (users or (user,)) and account in (accounts or (account,))
        ][:top]
        title = f"Top {top} Users"
    else:
        allocated = sum(seconds for *_, seconds in used)
        down = min(
            sum(cpus * overlap(*span) for cpus, *span in view.outages), max(whole - allocated, 0)
        )
        figures = {
            "Allocated": allocated,
            "Down": down,
            "Idle": max(whole - allocated - down, 0),
            "Reported": whole,
        }
        fields = by_name(
            fields["cluster"], *(Heading(n, 10, _constant(amount(s))) for n, s in figures.items())
        )
        rows, title = [None], "Cluster Utilization"
    if "noheader" not in values:
        span, rule = " - ".join(map(Style.of(call).moment, (start, end - 1))), "-" * 80
        reported = f"CPU {unit.title()}" if _UNITS[unit] else "Percentage of Total"
        call.print(rule, f"{title} {span}", f"Usage reported in {reported}", rule)
    call.print(*table(fields, settings.get("format", ",".join(fields)), rows, values))
    return 0


def _constant(value: object) -> Callable[[object], object]:
    return lambda _: value


def _settings(words: list[str]) -> dict[str, str]:
    settings = {}
    for key, _, value in (word.partition("=") for word in words):
        if not (name := keyword(key, _KEYS)):
            raise error(f"Unknown condition: {key}", hint=f"use these: {', '.join(_KEYS)}")
        settings[name] = value
    return settings


SREPORT = Command(
    "sreport",
    "cluster utilization | user top [Start=TIME] [End=TIME] [TopCount=N] [Accounts=] [Users=]",
    "Report the use of CPUs; by default, yesterday's.",
    (
        Option("-t --time=UNIT", ", ".join(_UNITS)),
        *TABLE_OPTIONS,
        CLUSTERS,
        HELP_WITH_H,
        VERBOSE,
        refused("-T --tres=NAMES", "only CPUs are reported; sacct has the rest"),
    ),
    run,
    examples={
        "-t percent cluster utilization": "how busy the cluster was yesterday",
        "-t hours user top Start=now-30days End=now": "who used most in 30 days",
    },
)

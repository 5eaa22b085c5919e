"""Every limit: what it counts, over whom, and Slurm's reason codes for it."""

from enum import Enum, auto
from typing import NamedTuple

from shoal_messages.policy import TRES_NAMES
from shoal_syntax.durations import UNLIMITED, padded_limit, parse_limit
from shoal_syntax.quantities import format_size, parse_count, parse_list, parse_megabytes


class Measure(Enum):
    RUNNING = auto()
    SUBMITTED = auto()
    WALL = auto()
    TRES = auto()
    TRES_MINUTES = auto()


class Scope(Enum):
    JOB = auto()
    USER = auto()
    ACCOUNT = auto()
    GROUP = auto()


class Limit(NamedTuple):
    spellings: str  # The first is the one that is stored.
    measure: Measure
    scope: Scope
    association_codes: str  # One, or one for each resource. Empty if only a QOS can have it.
    qos_codes: str

    @property
    def name(self) -> str:
        return self.spellings.split()[0]

    @property
    def is_by_resource(self) -> bool:
        return self.measure in (Measure.TRES, Measure.TRES_MINUTES)


_TABLE = (
    Limit(
        "MaxJobs MaxJobsPerUser MaxJobsPU",
        Measure.RUNNING,
        Scope.USER,
        "AssocMaxJobsLimit",
        "QOSMaxJobsPerUserLimit",
    ),
    Limit("MaxJobsPA MaxJobsPerAccount", Measure.RUNNING, Scope.ACCOUNT, "", "MaxJobsPerAccount"),
    Limit("GrpJobs", Measure.RUNNING, Scope.GROUP, "AssocGrpJobsLimit", "QOSGrpJobsLimit"),
    Limit(
        "MaxSubmit MaxSubmitJobs MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU",
        Measure.SUBMITTED,
        Scope.USER,
        "AssocMaxSubmitJobLimit",
        "QOSMaxSubmitJobPerUserLimit",
    ),
    Limit(
        "MaxSubmitPA MaxSubmitJobsPerAccount MaxSubmitJobsPA",
        Measure.SUBMITTED,
        Scope.ACCOUNT,
        "",
        "MaxSubmitJobsPerAccount",
    ),
    Limit(
        "GrpSubmit GrpSubmitJobs",
        Measure.SUBMITTED,
        Scope.GROUP,
        "AssocGrpSubmitJobsLimit",
        "QOSGrpSubmitJobsLimit",
    ),
    Limit(
        "MaxWall MaxWallDurationPerJob",
        Measure.WALL,
        Scope.JOB,
        "AssocMaxWallDurationPerJobLimit",
        "QOSMaxWallDurationPerJobLimit",
    ),
    Limit(
        "MaxTRES MaxTRESPerJob",
        Measure.TRES,
        Scope.JOB,
        """AssocMaxCpuPerJobLimit AssocMaxMemPerJob AssocMaxNodePerJobLimit AssocMaxGRESPerJob
        AssocMaxBillingPerJob""",
        """QOSMaxCpuPerJobLimit QOSMaxMemoryPerJob QOSMaxNodePerJobLimit QOSMaxGRESPerJob
        QOSMaxBillingPerJob""",
    ),
    Limit(
        "MaxTRESPU MaxTRESPerUser",
        Measure.TRES,
        Scope.USER,
        "",
        """QOSMaxCpuPerUserLimit QOSMaxMemoryPerUser QOSMaxNodePerUserLimit QOSMaxGRESPerUser
        QOSMaxBillingPerUser""",
    ),
    Limit(
        "MaxTRESPA MaxTRESPerAccount",
        Measure.TRES,
        Scope.ACCOUNT,
        "",
        """MaxCpuPerAccount MaxMemoryPerAccount MaxNodePerAccount MaxGRESPerAccount
        MaxBillingPerAccount""",
    ),
    Limit(
        "GrpTRES",
        Measure.TRES,
        Scope.GROUP,
        "AssocGrpCpuLimit AssocGrpMemLimit AssocGrpNodeLimit AssocGrpGRES AssocGrpBilling",
        "QOSGrpCpuLimit QOSGrpMemLimit QOSGrpNodeLimit QOSGrpGRES QOSGrpBilling",
    ),
    Limit(
        "GrpTRESMins",
        Measure.TRES_MINUTES,
        Scope.GROUP,
        """AssocGrpCPUMinutesLimit AssocGrpMemMinutes AssocGrpNodeMinutes AssocGrpGRESMinutes
        AssocGrpBillingMinutes""",
        """QOSGrpCPUMinutesLimit QOSGrpMemoryMinutes QOSGrpNodeMinutes QOSGrpGRESMinutes
        QOSGrpBillingMinutes""",
    ),
)
LIMITS = {limit.name: limit for limit in _TABLE}
BY_SPELLING = {name.lower(): limit for limit in _TABLE for name in limit.spellings.split()}


def parse_amounts(limit: Limit, text: str) -> dict[str, int | None]:
    """By resource. None, which is written -1, lifts the limit."""
    if not limit.is_by_resource:
        parse = parse_limit if limit.measure is Measure.WALL else parse_count
        value = UNLIMITED if text == "-1" else parse(text)
        return {"": None if value == UNLIMITED else value}
    amounts: dict[str, int | None] = {}
    for name, _, amount in (item.partition("=") for item in parse_list(text.lower())):
        if name not in TRES_NAMES:
            raise ValueError(f"{name} cannot be limited; these can: {', '.join(TRES_NAMES)}")
        if amount == "-1":
            amounts[name] = None
        else:
            amounts[name] = (
                parse_megabytes(amount) if name == "mem" else parse_count(amount, most=2**53)
            )
    return amounts


def format_amounts(limit: Limit, amounts: dict[str, int]) -> str:
    if limit.is_by_resource:
        return ",".join(
            f"{name}={format_size(amounts[name]) if name == 'mem' else amounts[name]}"
            for name in sorted(amounts)
        )
    text = padded_limit if limit.measure is Measure.WALL else str
    return "".join(map(text, amounts.values()))

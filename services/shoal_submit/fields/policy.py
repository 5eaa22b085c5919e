"""sacctmgr's fields."""

from collections.abc import Callable
from typing import NamedTuple

from shoal_messages.limits import LIMITS, Limit, format_amounts
from shoal_messages.policy import Association, Member, Qos
from shoal_submit.tables import Heading, by_name
from shoal_syntax.durations import padded


class Standing(NamedTuple):
    """An association, with all that a row about it may show."""

    cluster: str
    association: Association
    account: Association
    member: Member | None


def _limit(limit: Limit, owner: Callable[..., Association | Qos], title: str = "") -> Heading:
    def text(row: object) -> str:
        return format_amounts(limit, owner(row).limits.get(limit.name, {}))

    return Heading(limit.spellings, 13 if limit.is_by_resource else 11, text, title)


_OF_A_QOS = {"MaxJobs": "MaxJobsPU", "MaxSubmit": "MaxSubmitPU"}

ASSOCIATION_FIELDS = by_name(
    Heading("Cluster", 10, lambda row: row.cluster),
    Heading("Account", 10, lambda row: row.association.account),
    Heading("User", 10, lambda row: row.association.user),
    Heading("Partition", 10, lambda _: ""),
    Heading("ParentName", 10, lambda row: row.association.parent, "Par Name"),
    Heading("Share FairShare Shares", 9, lambda row: row.association.shares),
    Heading("QOS", 20, lambda row: ",".join(row.association.qos or ())),
    Heading("DefaultQOS", 9, lambda row: row.association.default_qos, "Def QOS"),
    Heading("Description", 20, lambda row: row.account.description, "Descr"),
    Heading("Organization", 20, lambda row: row.account.organization, "Org"),
    Heading(
        "DefaultAccount",
        10,
        lambda row: row.member.default_account if row.member else "",
        "Def Acct",
    ),
    Heading(
        "AdminLevel", 9, lambda row: row.member.level.name.title() if row.member else "", "Admin"
    ),
    *(
        _limit(each, lambda row: row.association)
        for each in LIMITS.values()
        if each.association_codes
    ),
)

QOS_FIELDS = by_name(
    Heading("Name QOS", 10, lambda qos: qos.name),
    Heading("Description", 20, lambda qos: qos.description, "Descr"),
    Heading("Priority", 10, lambda qos: qos.priority),
    Heading("GraceTime", 10, lambda qos: padded(qos.grace_s)),
    Heading("Preempt", 10, lambda qos: ",".join(qos.preempts)),
    Heading("PreemptMode", 11, lambda qos: (qos.preemption or "cluster").lower()),
    Heading("Flags", 20, lambda qos: ",".join(qos.flags)),
    Heading("UsageFactor", 11, lambda qos: f"{qos.usage_factor:f}"),
    *(_limit(each, lambda qos: qos, _OF_A_QOS.get(each.name, "")) for each in LIMITS.values()),
)

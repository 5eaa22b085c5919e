"""All that sacctmgr and scontrol have defined, and what follows from it for a user."""

from collections.abc import Iterator

from msgspec import Struct, field

from shoal_config.model import Config
from shoal_messages.jobs import DEFAULT_QOS, JobSpec
from shoal_messages.policy import ROOT, Association, Entity, Level, Member, Payer, Qos, Reservation
from shoal_messages.requests import Caller

_ROOT_ACCOUNT = Association(
    ROOT, qos=(DEFAULT_QOS,), description="default root account", organization=ROOT
)


class Register(Struct):
    associations: dict[Payer, Association] = field(
        default_factory=lambda: {(ROOT, ""): _ROOT_ACCOUNT, (ROOT, ROOT): Association(ROOT, ROOT)}
    )
    members: dict[str, Member] = field(
        default_factory=lambda: {ROOT: Member(ROOT, ROOT, Level.ADMINISTRATOR)}
    )
    qos: dict[str, Qos] = field(default_factory=lambda: {DEFAULT_QOS: Qos(DEFAULT_QOS)})
    reservations: dict[str, Reservation] = {}

    def file(self, entity: Entity, *, remove: bool = False) -> None:
        key = entity.key if isinstance(entity, Association) else entity.name
        table: dict = {  # type: ignore[type-arg, assignment]
            Association: self.associations,
            Member: self.members,
            Qos: self.qos,
            Reservation: self.reservations,
        }[type(entity)]
        if remove:
            del table[key]
        else:
            table[key] = entity

    def payer(self, spec: JobSpec) -> Payer:
        """Naming an account that one is not in escapes neither one's usage nor one's limits."""
        user = spec.user.name
        if (spec.account, user) in self.associations:
            return spec.account, user
        member = self.members.get(user)
        return member.default_account if member else ROOT, user

    def lineage(self, payer: Payer) -> Iterator[Association]:
        """From the association itself up to the root account."""
        at: Association | None = self.associations.get(payer) or Association(*payer)
        while at:
            yield at
            at = self.associations.get(at.above)

    def accounts_above(self, payer: Payer) -> set[str]:
        return {each.account for each in self.lineage(payer)}

    def allowed_qos(self, payer: Payer) -> tuple[str, ...]:
        return next((each.qos for each in self.lineage(payer) if each.qos is not None), ())

    def default_qos(self, payer: Payer) -> str:
        return next((each.default_qos for each in self.lineage(payer) if each.default_qos), "")

    def qos_of(self, spec: JobSpec) -> Qos:
        return self.qos.get(spec.qos) or self.qos[DEFAULT_QOS]

    def preemptors_of(self, name: str) -> set[str]:
        """Directly, or by way of others."""
        found: set[str] = set()
        while more := {
            each.name
            for each in self.qos.values()
            if each.name not in found and not {name, *found}.isdisjoint(each.preempts)
        }:
            found |= more
        return found

    def level(self, caller: Caller, config: Config) -> Level:
        if caller.uid == 0 or caller.name == config.admin_user:
            return Level.ADMINISTRATOR
        member = self.members.get(caller.name)
        return member.level if member else Level.NONE

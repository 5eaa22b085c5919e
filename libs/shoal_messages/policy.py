"""Who may use how much, and when: associations, qualities of service and reservations."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import field

from shoal_config.model import Preemption, Record

ROOT = "root"  # The account above all others.

Payer = tuple[str, str]  # An account, and a user in it or "" for the account itself.
Limits = dict[str, dict[str, int]]  # By the limit's name, and then by resource or "".


class Tres(NamedTuple):
    """The resources that are counted, in the order of TRES_NAMES."""

    cpus: float = 0
    memory_mb: float = 0
    nodes: float = 0
    gpus: float = 0
    billing: float = 0


TRES_NAMES = ("cpu", "mem", "node", "gres/gpu", "billing")


class Level(IntEnum):
    NONE = 0
    OPERATOR = 1
    ADMINISTRATOR = 2


class Association(Record, frozen=True, tag="association"):
    account: str
    user: str = ""
    parent: str = ""  # Of an account.
    shares: int = 1
    qos: tuple[str, ...] | None = None  # None for those of the account above.
    default_qos: str = ""
    limits: Limits = field(default_factory=dict)
    description: str = ""
    organization: str = ""

    @property
    def key(self) -> Payer:
        return self.account, self.user

    @property
    def above(self) -> Payer:
        return self.account if self.user else self.parent, ""


class Member(Record, frozen=True, tag="user"):
    name: str
    default_account: str
    level: Level = Level.NONE


class Qos(Record, frozen=True, tag="qos"):
    name: str
    description: str = ""
    priority: int = 0
    limits: Limits = field(default_factory=dict)
    preempts: tuple[str, ...] = ()
    preemption: Preemption | None = None  # What happens to its jobs; None for the cluster's choice.
    grace_s: int = 0
    usage_factor: float = 1.0
    flags: tuple[str, ...] = ()


class Reservation(Record, frozen=True, tag="reservation"):
    name: str
    nodes: str = ""
    start: int = 0
    end: int = 0
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def is_maintenance(self) -> bool:
        return "MAINT" in self.flags


Entity = Association | Member | Qos | Reservation


class ShareRow(Record, frozen=True):
    """An association's place in the tree of shares. Fractions are of its siblings' total."""

    account: str
    user: str
    depth: int
    shares: int
    share_fraction: float
    usage: float  # Billing-seconds, decayed.
    usage_fraction: float
    level: float
    fair_share: float | None = None  # Users only.


class Factors(NamedTuple):
    """The parts of a priority: each from 0 to 1, or else its weight."""

    age: float
    fair_share: float
    size: float
    partition: float
    qos: float


class PriorityRow(Record, frozen=True):
    job: int
    partition: str
    user: str
    account: str
    qos: str
    nice: int
    priority: int
    factors: Factors

"""What has been used, fading with time."""

from collections.abc import Sequence
from math import expm1, log

from msgspec import Struct

from shoal_config.model import Config, Partition
from shoal_messages.jobs import Share, Sizing
from shoal_messages.policy import Tres

QOS = "qos:"  # In place of an account, which can have no colon, in the key of a QOS's meter.

_NOTHING = (0.0,) * len(Tres._fields)


class Meter(Struct, gc=False):
    at: float
    rates: Sequence[float] = _NOTHING
    used: Sequence[float] = _NOTHING  # Resource-seconds, up to `at`.

    def read(self, now: float, config: Config) -> Sequence[float]:
        span_s, kept = max(now - self.at, 0), 1.0
        if config.half_life_s:
            life_s = config.half_life_s / log(2)
            lost = -expm1(-span_s / life_s)
            span_s, kept = lost * life_s, 1 - lost
        return [u * kept + r * span_s for u, r in zip(self.used, self.rates, strict=True)]

    def turn(self, now: float, config: Config, by: Tres, factor: float) -> None:
        if now > self.at:
            self.used, self.at = self.read(now, config), now
        rates = zip(self.rates, by, strict=True)
        self.rates = [rate if (rate := r + factor * b) > 0 else 0 for r, b in rates]


def _billed(partition: Partition | None, config: Config, *amounts: int) -> Tres:
    if not (partition and partition.billing):
        return Tres._make((*amounts, amounts[0]))
    costs = [weight * amount for weight, amount in zip(partition.billing, amounts, strict=True)]
    total = max(costs) if "MAX_TRES" in config.priority_flags else sum(costs)
    return Tres._make((*amounts, total))


def asked_for(size: Sizing, partition: str, config: Config) -> Tres:
    amounts = size.cpus, size.memory_mb, size.nodes, size.gpus
    return _billed(config.partition(partition), config, *amounts)


def given(shares: Sequence[Share], partition: str, config: Config) -> Tres:
    cpus = memory_mb = gpus = 0
    for share in shares:
        cpus, memory_mb = cpus + share.cpus, memory_mb + share.memory_mb
        gpus += len(share.gpu_indexes)
    return _billed(config.partition(partition), config, cpus, memory_mb, len(shares), gpus)

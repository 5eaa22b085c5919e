"""The jobs to replay: from a trace in the Standard Workload Format, or from sacct's lines."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from shoal_config.model import Config, Memory
from shoal_messages.jobs import Resources
from shoal_syntax.durations import UNLIMITED, parse_limit
from shoal_syntax.gres import GPU, Gres, parse_gres
from shoal_syntax.quantities import MAX_COUNT, parse_megabytes

SACCT_FIELDS = "Eligible,ElapsedRaw,Timelimit,User,Account,Partition,QOS,AllocTRES,Licenses"

_SUBMIT, _RUN, _GIVEN, _ASKED, _LIMIT, _USER = 1, 3, 4, 7, 8, 11  # SWF's fields, from zero.
_SWF_FIELDS = 18


class Arrival(NamedTuple):
    at: float
    runs_s: float
    minutes: int
    resources: Resources
    user: str
    account: str = ""
    partition: str = ""
    qos: str = ""


def from_swf(lines: Iterable[str]) -> Iterator[Arrival]:
    """A job with no count of processors, or that never ran, is left out."""
    for number, line in enumerate(lines, 1):
        if not (words := line.partition(";")[0].split()):
            continue
        try:
            if len(words) != _SWF_FIELDS:
                raise ValueError(f"it has {len(words)} fields, and SWF has {_SWF_FIELDS}")
            fields = [int(float(word)) for word in words]
        except (ValueError, OverflowError) as problem:
            raise ValueError(f"line {number}: {problem}") from None
        tasks = fields[_ASKED] if fields[_ASKED] > 0 else fields[_GIVEN]
        limit_s = fields[_LIMIT] if fields[_LIMIT] > 0 else max(fields[_RUN], 1)
        if tasks > 0 and fields[_RUN] >= 0:
            yield Arrival(
                fields[_SUBMIT],
                min(fields[_RUN], limit_s),
                min(ceil(limit_s / 60), UNLIMITED),
                Resources(tasks=min(tasks, MAX_COUNT)),
                f"user{fields[_USER]}",
            )


def without_accounts(config: Config) -> Config:
    """For a trace, whose users are in no account and name no QOS."""
    partitions = (replace(each, allow_accounts=(), allow_qos=()) for each in config.partitions)
    return replace(config, enforced=(), partitions=tuple(partitions))


def from_sacct(lines: Iterable[str]) -> Iterator[Arrival]:
    """Lines of SACCT_FIELDS, with times in seconds. Jobs ask for what they were given.

    Each arrives when it became eligible, which stands in for its dependencies and holds.
    """
    for line in lines:
        at, ran_s, limit, user, account, partition, qos, tres, licences = line.split("|")
        if given := dict(item.split("=") for item in tres.split(",") if item):
            nodes, gpus = int(given["node"]), int(given.get("gres/gpu", 0))
            memory_mb = parse_megabytes(given.get("mem", "0")) // nodes
            resources = Resources(
                min_nodes=nodes,
                max_nodes=nodes,
                tasks=int(given["cpu"]),
                memory=Memory(memory_mb) if memory_mb else None,
                gpus=Gres(GPU, count=gpus) if gpus else None,
                licenses=parse_gres(licences),
            )
            yield Arrival(
                int(at), int(ran_s), parse_limit(limit), resources, user, account, partition, qos
            )

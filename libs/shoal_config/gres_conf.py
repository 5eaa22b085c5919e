"""gres.conf. slurm.conf says what a node has; this file says which devices those are."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from shoal_config.findings import Findings
from shoal_config.keys import GRES_KEYS
from shoal_config.lines import Fault, Pair, Place
from shoal_config.model import NodeGroup
from shoal_syntax import hostlist
from shoal_syntax.gres import GPU, Gres


class _Line(Struct, frozen=True):
    place: Place
    nodes: str = ""  # Empty means all.
    name: str = ""
    model: str = ""
    files: tuple[str, ...] = ()
    count: int | None = None
    detects: bool | None = None

    @property
    def amount(self) -> int:
        return len(self.files) or 1 if self.count is None else self.count


def apply(path: Path, groups: list[NodeGroup], findings: Findings) -> list[NodeGroup]:
    """The groups with their GPUs' files. One is split where the file tells its nodes apart."""
    lines: list[_Line] = []
    earlier_faults = len(findings.faults)
    findings.read(path, lambda pairs: lines.extend(_parse(pairs, findings)))
    if len(findings.faults) > earlier_faults:
        return groups  # What a bad line leaves out would only be reported a second time.
    everywhere = [line for line in lines if not line.nodes]
    lines_of = defaultdict(list)
    for line in lines:
        for node in set(hostlist.expand(line.nodes)):
            lines_of[node].append(line)
    described = []
    for group in groups:
        runs = groupby(hostlist.expand(group.names), lambda node: lines_of.get(node, []))
        for own, nodes in runs:
            alike, its_lines = replace(group, names=hostlist.compress(nodes)), everywhere + own
            findings.faults += (*_repeats(alike, its_lines), *_shortfalls(alike, its_lines))
            described.append(replace(alike, gpu_files=_gpu_files(alike, its_lines)))
    return described


def _parse(pairs: list[Pair], findings: Findings) -> Iterator[_Line]:
    earlier_faults = len(findings.faults)
    line = _Line(pairs[0].place, **findings.values(pairs, GRES_KEYS))
    if len(findings.faults) > earlier_faults:
        return
    if not line.name and (line.detects is None or line.files or line.model):
        raise ValueError("needs a Name, such as Name=gpu")
    if line.name == GPU and line.files and line.amount != len(line.files):
        raise ValueError(f"Count is {line.amount}, but File names {len(line.files)}")
    yield line


def _repeats(group: NodeGroup, lines: list[_Line]) -> Iterator[Fault]:
    """Two jobs would be given the one device."""
    seen = set()
    for line in lines:
        for file in line.files if line.name == GPU else ():
            if file in seen:
                yield Fault(line.place, f"{file} is named twice for {group.names}")
                return
            seen.add(file)


def _shortfalls(group: NodeGroup, lines: list[_Line]) -> Iterator[Fault]:
    """The file may leave a resource out, but may not list less of it than slurm.conf does."""
    detects = next((line.detects for line in reversed(lines) if line.detects is not None), False)
    left = [line.amount for line in lines]
    for gres in _typed_first(group):
        named = [line for line in lines if line.name == gres.name]
        if not named or (detects and gres.name == GPU):
            continue
        missing = gres.count
        for index in _lines_for(gres, lines):
            taken = min(missing, left[index])
            missing, left[index] = missing - taken, left[index] - taken
        if missing:
            cause = f"lists {gres.count - missing} of the {gres} that slurm.conf gives"
            yield Fault(named[0].place, f"{cause} {group.names}")


def _gpu_files(group: NodeGroup, lines: list[_Line]) -> tuple[str, ...]:
    left = [list(line.files) for line in lines]
    files_of = defaultdict(list)
    for gres in _typed_first(group):
        for _ in range(gres.count if gres.name == GPU else 0):
            source = next((left[index] for index in _lines_for(gres, lines) if left[index]), [""])
            files_of[gres.model].append(source.pop(0))
    files = tuple(files_of[model].pop(0) for model in group.gpu_models)
    return files if any(files) else ()


def _typed_first(group: NodeGroup) -> list[Gres]:
    return sorted(group.gres, key=lambda gres: not gres.model)


def _lines_for(gres: Gres, lines: list[_Line]) -> list[int]:
    """Those that can describe it, its own type first. With no type, either side fits any."""
    model = gres.model.lower()
    fitting = (
        index
        for index, line in enumerate(lines)
        if line.name == gres.name and (not model or line.model.lower() in (model, ""))
    )
    return sorted(fitting, key=lambda index: lines[index].model.lower() != model)

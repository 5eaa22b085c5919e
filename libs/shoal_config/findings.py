"""What reading a file turns up: each key's support, and each fault."""

from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from shoal_config.keys import Key, Support, support_of
from shoal_config.lines import Fault, Pair, read_lines

Values = dict[str, Any]


class Findings(Struct):
    faults: list[Fault] = field(default_factory=list)
    keys: list[tuple[Pair, Support]] = field(default_factory=list)

    def read(self, path: Path, take: Callable[[list[Pair]], None]) -> None:
        """Hands each line to `take`, which refuses one by raising ValueError."""
        for line in read_lines(path):
            if isinstance(line, Fault):
                self.faults.append(line)
                continue
            try:
                take(line)
            except ValueError as error:
                self.faults.append(Fault(line[0].place, str(error)))

    def values(self, pairs: list[Pair], table: dict[str, Key]) -> Values:
        values = {}
        for pair in pairs:
            if not (key := table.get(pair.key.lower())):
                close = get_close_matches(pair.key.lower(), table, n=1, cutoff=0.75)
                guess = f"; did you mean {table[close[0]].name}?" if close else " on this line"
                self.faults.append(Fault(pair.place, f"unknown key {pair.key}{guess}"))
                continue
            support = support_of(key, pair.value)
            self.keys.append((replace(pair, key=key.name), support))
            try:
                if support is Support.RESTRICTS:
                    raise ValueError("it restricts access, and Shoal cannot enforce it; remove it")
                if key.field and (pair.value or key.parse is str):
                    values[key.field] = key.parse(pair.value)
            except ValueError as error:
                self.faults.append(Fault(pair.place, f"{key.name}: {error}"))
        return values

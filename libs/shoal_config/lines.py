"""slurm.conf as a stream of Key=Value lines, with comments, continuations and includes resolved."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

MAX_FILE_BYTES = 32 << 20
MAX_INCLUDE_DEPTH = 16

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(?![\s=])(.+)", re.IGNORECASE)
_PAIR = re.compile(
    r"""\s*(?P<key>\w+)\s*=
        (?: (?=\s+\w+\s*=)                          # An empty value, and then the next key.
          | \s*(?: ["\u201c](?P<quoted>[^"\u201d]*)["\u201d]
                 | (?P<bare>(?:,\s+(?!\w+\s*=)|[^\s"\u201c])*) )  # A list may have blanks.
        )(?=\s|$)""",
    re.VERBOSE,
)


class Place(Struct, frozen=True):
    file: Path
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


class Pair(Struct, frozen=True):
    place: Place
    key: str
    value: str


class Fault(Struct, frozen=True):
    place: Place
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def read_lines(path: Path) -> Iterator[list[Pair] | Fault]:
    return _Reader(path.parent).file(path, Place(path), ())


class _Reader(Struct):
    folder: Path  # Includes are relative to slurm.conf itself, however deep they are.
    cluster: str = ""

    def file(
        self, path: Path, wanted_at: Place, parents: tuple[Path, ...]
    ) -> Iterator[list[Pair] | Fault]:
        if path.resolve() in parents or len(parents) > MAX_INCLUDE_DEPTH:
            yield Fault(wanted_at, f"{path} includes itself, or is nested too deeply")
            return
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            yield Fault(wanted_at, f"cannot read {path}: {error.strerror}")
            return
        if len(text) > MAX_FILE_BYTES or "\0" in text:
            yield Fault(Place(path), f"is not UTF-8 text of at most {MAX_FILE_BYTES >> 20} MiB")
            return
        for pieces in _logical_lines(path, text):
            place, first = pieces[0]
            if include := _INCLUDE.fullmatch(first.strip()):
                for included in self.matches(include[1].strip('"').replace("%c", self.cluster)):
                    yield from self.file(included, place, (*parents, path.resolve()))
            else:
                yield self.pairs(pieces)

    def matches(self, pattern: str) -> list[Path]:
        names = sorted(glob.glob(pattern, root_dir=self.folder)) if "*" in pattern else [pattern]
        return [self.folder / name for name in names]

    def pairs(self, pieces: list[tuple[Place, str]]) -> list[Pair] | Fault:
        text = "".join(piece for _, piece in pieces).rstrip()
        pairs = []
        position = piece_end = 0
        remaining = iter(pieces)
        while position < len(text):
            start = len(text) - len(text[position:].lstrip())
            while start >= piece_end:
                place, piece = next(remaining)
                piece_end += len(piece)
            if not (match := _PAIR.match(text, position)):
                return Fault(place, f"expected Key=Value, found {text[start:][:60]!r}")
            value = match["quoted"] or "".join((match["bare"] or "").split())
            pairs.append(Pair(place, match["key"], value))
            if match["key"].lower() == "clustername":
                self.cluster = value.lower()
            position = match.end()
        return pairs


def _logical_lines(path: Path, text: str) -> Iterator[list[tuple[Place, str]]]:
    pieces = []
    for number, line in enumerate(f"{text}\n".split("\n"), start=1):
        content = _COMMENT.sub("", line).replace("\\#", "#").rstrip()
        if content.strip(" \t\\"):
            pieces.append((Place(path, number), content.removesuffix("\\")))
        if pieces and not content.endswith("\\"):
            yield pieces
            pieces = []

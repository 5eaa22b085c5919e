"""Batch scripts: undoing what editors add, and reading the #SBATCH lines."""

import codecs
import re
from collections.abc import Iterator
from io import BytesIO

from msgspec import Struct

from shoal_syntax.text import from_bytes

MAX_DIRECTIVE_BYTES = 1 << 20

_DIRECTIVE = re.compile(rb"^#SBATCH(?![A-Za-z])", re.MULTILINE)
_INDENTED_DIRECTIVE = re.compile(rb"[ \t]+#SBATCH\s")
# Typeset quotes count as quotes, and \s takes in the no-break spaces of pasted text.
_PIECE = re.compile(
    r"""(?P<blank>\s+) | (?P<comment>\#.*) | \\(?P<escaped>.?)
      | "(?P<double>(?:\\.|[^"\\])*)" | '(?P<single>[^']*)'
      | \u201c(?P<curly>[^\u201d]*)\u201d | \u2018(?P<curly_single>[^\u2019]*)\u2019
      | (?P<plain>[^\s\#\\"'\u201c\u2018]+)""",
    re.VERBOSE,
)


class Directives(Struct):
    lines: list[tuple[int, list[str]]]  # Each line's number and words.
    ignored_line: int = 0  # The first #SBATCH line that is indented or comes after a command.


def as_typed(script: bytes) -> bytes:
    """Without a byte order mark or another system's line ends. A script whose first line ends
    cleanly keeps its later carriage returns: they may be data."""
    script = script.removeprefix(codecs.BOM_UTF8)
    if b"\r" in script.partition(b"\n")[0]:
        return re.sub(rb"\r\n?", b"\n", script)
    return script


def read_directives(script: bytes) -> Directives:
    found = Directives([])
    stream = BytesIO(script)
    size = 0
    for number, line in enumerate(stream, start=1):
        if _DIRECTIVE.match(line):
            if (size := size + len(line)) > MAX_DIRECTIVE_BYTES:
                raise ValueError(f"#SBATCH lines may hold {MAX_DIRECTIVE_BYTES:,} bytes in all")
            words = _words(from_bytes(line.removeprefix(b"#SBATCH")), number)
            found.lines.append((number, list(words)))
        elif _INDENTED_DIRECTIVE.match(line):
            found.ignored_line = found.ignored_line or number
        elif from_bytes(line).lstrip()[:1] not in ("", "#"):
            if not found.ignored_line and (late := _DIRECTIVE.search(script, stream.tell())):
                found.ignored_line = script.count(b"\n", 0, late.start()) + 1
            break
    return found


def _words(line: str, number: int) -> Iterator[str]:
    pieces: list[str] = []
    position = 0
    while position < len(line):
        if not (piece := _PIECE.match(line, position)):
            raise ValueError(f"line {number} has an unmatched {line[position]}")
        position = piece.end()
        if piece.lastgroup == "double":
            pieces.append(re.sub(r"\\(.)", r"\1", piece["double"]))
        elif piece.lastgroup not in (None, "blank", "comment"):
            pieces.append(piece[piece.lastgroup])
        elif pieces:
            yield "".join(pieces)
            pieces = []
    if pieces:
        yield "".join(pieces)

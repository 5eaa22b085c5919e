"""scontrol's keywords, any of which may be cut short."""

from collections.abc import Iterable

from msgspec import Struct

from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.options import Values


class Context(Struct):
    call: Call
    cluster: Cluster
    options: Values


def keyword(word: str, known: Iterable[str], shortest: int = 1) -> str | None:
    """The keyword that `word` spells, or else the first that it begins."""
    names = {name.lower(): name for name in known}
    word = word.lower()
    if word in names or len(word) < shortest:
        return names.get(word)
    return next((name for lower, name in names.items() if lower.startswith(word)), None)

"""The state as bytes. Pickled, because its parts share objects and are compared by identity."""

import gc
import gzip
import io
import operator
import pickle
from enum import Enum
from functools import cache
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

import shoal_config
import shoal_messages
import shoal_state
import shoal_syntax
from shoal_state import Changes, State
from shoal_state.history import Outcomes, TaskIds

_CONTAINERS = {
    ("array", "_array_reconstructor"),
    ("array", "array"),
    ("builtins", "range"),
    ("collections", "deque"),
    ("msgspec._core", "_rebuild"),
}


@cache
def build() -> str:
    """Names the code that the state's shape and meaning depend on."""
    digest = sha256()
    for package in (shoal_state, shoal_messages, shoal_config, shoal_syntax):
        for source in sorted(Path(package.__path__[0]).glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def dump(state: State) -> bytes:
    return gzip.compress(pickle.dumps(replace(state, changes=Changes()), protocol=5), 1, mtime=0)


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) in _CONTAINERS:
            return super().find_class(module, name)
        if (module, name) == ("builtins", "getattr"):  # How some Pythons name an enum's member.
            return operator.getitem
        found = super().find_class(module, name) if module.startswith("shoal_") else None
        if isinstance(found, type) and issubclass(
            found, Struct | Enum | tuple | Outcomes | TaskIds
        ):
            return found
        raise pickle.UnpicklingError(f"a snapshot may not hold {module}.{name}")


def load(data: bytes) -> State:
    """It is unpacked piece by piece, so other threads get their turns."""
    gc.disable()  # It would search the growing state again and again, and find nothing.
    try:
        state: State = _DataOnly(gzip.GzipFile(fileobj=io.BytesIO(data))).load()
        gc.freeze()
    except Exception as problem:  # Unpickling can raise anything.
        raise ValueError(f"it cannot be read: {problem}") from None
    finally:
        gc.enable()
    return state

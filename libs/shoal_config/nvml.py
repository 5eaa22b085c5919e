"""This host's NVIDIA cards, as the driver's management library reports them."""

import ctypes
import re
from contextlib import suppress

from msgspec import Struct


class Card(Struct, frozen=True):
    uuid: str
    model: str  # As Slurm spells it: nvidia_a100-sxm4-80gb.
    minor: int | None  # None where cards have no device files, as under WSL.

    @property
    def file(self) -> str:
        return "" if self.minor is None else f"/dev/nvidia{self.minor}"


def cards() -> list[Card]:
    """In the order of their device files. Without a working driver there are none."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")  # Spares most hosts a slow import.
    except OSError:
        return []
    import pynvml

    found = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            found = [card for card in map(_card, range(pynvml.nvmlDeviceGetCount())) if card]
        finally:
            pynvml.nvmlShutdown()
    return sorted(found, key=lambda card: card.minor or 0)


def _card(index: int) -> Card | None:
    """None for one that has failed, or that this process may not use."""
    import pynvml

    with suppress(pynvml.NVMLError):
        handle, minor = pynvml.nvmlDeviceGetHandleByIndex(index), None
        with suppress(pynvml.NVMLError_NotSupported):
            minor = pynvml.nvmlDeviceGetMinorNumber(handle)
        model = re.sub(r"[^a-z0-9.+-]+", "_", pynvml.nvmlDeviceGetName(handle).lower())
        return Card(pynvml.nvmlDeviceGetUUID(handle), model.strip("_"), minor)
    return None

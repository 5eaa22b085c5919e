"""Which real card each of a node's GPUs is.

Device files, the PCI bus, NVML and CUDA each number the cards in their own order, and CUDA's
changes with what a process may open. So a card is named by its UUID, which they all agree on.
"""

import os
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate

from msgspec import Struct

from shoal_config import nvml
from shoal_config.model import NodeGroup
from shoal_config.nvml import Card


class Gpu(Struct, frozen=True):
    name: str  # For CUDA_VISIBLE_DEVICES.
    file: str  # Empty if the node only claims to have it.


@cache
def gpus_of(group: NodeGroup) -> list[Gpu]:
    """By the node's GPU index. One that no card answers to is named by that index."""
    files = group.gpu_files or ("",) * group.gpus
    cards = _match(group.gpu_models, files)
    return [
        Gpu(card.uuid, card.file)
        if (card := cards.get(index))
        else Gpu(str(index), file if os.path.exists(file) else "")
        for index, file in enumerate(files)
    ]


def host_gpu_files() -> list[str]:
    return [card.file for card in _cards() if card.file]


@cache
def _cards() -> list[Card]:
    return nvml.cards()


def _match(models: tuple[str, ...], files: tuple[str, ...]) -> dict[int, Card]:
    """Surer matches go first, so that `a10` does not take the card that `a100` needs."""
    free = list(_cards())
    matched: dict[int, Card] = {}

    def take(index: int, wanted: str, fits: Callable[[str, Card], bool]) -> None:
        if index not in matched and (card := next((c for c in free if fits(wanted, c)), None)):
            matched[index] = card
            free.remove(card)

    for index, file in enumerate(files):
        if file:
            take(index, os.path.realpath(file), lambda path, card: path == card.file)
    without_file = [index for index, file in enumerate(files) if not file]
    for fits in (_is_words_of_name, _is_part_of_name):
        for index in sorted(without_file, key=lambda index: -len(models[index])):
            take(index, "".join(_words(models[index])), fits)
    return matched


def _is_words_of_name(model: str, card: Card) -> bool:
    """As `2080ti` is of `nvidia_geforce_rtx_2080_ti`."""
    words = _words(card.model)
    return any(model in accumulate(words[start:]) for start in range(len(words)))


def _is_part_of_name(model: str, card: Card) -> bool:
    """Slurm's rule. A GPU with no model fits any card."""
    return model in "".join(_words(card.model))


def _words(model: str) -> list[str]:
    return re.findall("[a-z0-9]+", model.lower())

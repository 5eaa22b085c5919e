"""The configuration in the placement core's terms."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import lru_cache, reduce
from itertools import accumulate, chain, count, groupby
from operator import or_
from typing import Any

from shoal_config.model import Config, NodeGroup
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import Share, Sizing
from shoal_messages.policy import Tres
from shoal_placement import Hardware, Load, NodeSet, Pool, Slice
from shoal_state import metering
from shoal_syntax import hostlist
from shoal_syntax.gres import GPU, Gres

_FEW, _ONE = 64, ord("1")
_MOST_EXACT_SIZES, _BAND_BITS = 32, 4

Traits = tuple[str, ...]  # Attributes of a NodeGroup.

natural_order = lru_cache(maxsize=hostlist.MAX_HOSTS)(hostlist.natural_order)


class Inventory:
    def __init__(self, config: Config) -> None:
        self.groups = config.groups_by_node
        weights = {name: group.weight for name, group in self.groups.items()}
        self.names = sorted(sorted(weights, key=natural_order), key=weights.__getitem__)
        self.index = dict(zip(self.names, count()))
        # Hashing a group for each of its nodes would take most of the time.
        runs = [
            (group, list(names)) for group, names in groupby(self.names, self.groups.__getitem__)
        ]
        self._nodes_of: dict[NodeGroup, NodeSet] = defaultdict(int)
        for group, names in runs:
            self._nodes_of[group] |= (1 << len(names)) - 1 << self.index[names[0]]
        self._divisions: dict[Traits, dict[Any, NodeSet]] = {}
        self.kinds = list({(g.name, g.model): 0 for group in self._nodes_of for g in group.gres})
        hardware = {group: self._hardware(group) for group in self._nodes_of}
        nodes = list(chain.from_iterable([hardware[group]] * len(names) for group, names in runs))
        self.pool = Pool(nodes, len(self.kinds))
        self.idle = Load(self.pool)
        self._members: dict[str, NodeSet] = {}  # Of the partitions, by their lists of nodes.
        self._divide(config)

    def under(self, config: Config) -> "Inventory":
        """The inventory for a new configuration. It has the same pool if the nodes are the same."""
        if config.nodes != self.config.nodes:
            return Inventory(config)
        if config == self.config:
            return self
        successor = copy(self)  # Requests and sizes are cached by inventory.
        successor._divide(config)
        return successor

    def _divide(self, config: Config) -> None:
        self.config = config
        lists = {partition.nodes for partition in config.partitions}
        self._members = {nodes: self._members.get(nodes) or self.named(nodes) for nodes in lists}
        self.nodes_in = {each.name: self._members[each.nodes] for each in config.partitions}

    def _hardware(self, group: NodeGroup) -> Hardware:
        gres = self._row(group.gres)
        return Hardware(
            group.cpus, group.cpus_per_core, group.sockets, group.weight, group.memory_mb, gres
        )

    def _row(self, amounts: Sequence[Gres]) -> list[int]:
        row = [0] * len(self.kinds)
        for gres in amounts:
            if (kind := (gres.name, gres.model)) in self.kinds:
                row[self.kinds.index(kind)] += gres.count
        return row

    def node_set(self, names: Iterable[str]) -> NodeSet:
        indexes = list(map(self.index.__getitem__, names))
        if len(indexes) < _FEW:
            return reduce(or_, (1 << index for index in indexes), 0)
        digits = bytearray(b"0") * len(self.names)
        for index in indexes:
            digits[index] = _ONE
        return int(digits[::-1], 2)

    def nodelist(self, nodes: Iterable[int]) -> str:
        return hostlist.compress(sorted(map(self.names.__getitem__, nodes), key=natural_order))

    def named(self, nodelist: str) -> NodeSet:
        try:
            return self.node_set(hostlist.expand(nodelist)) if nodelist else 0
        except KeyError as error:
            raise Refused(Error.NODE_NAME, f"there is no node {error.args[0]}") from None
        except ValueError as error:
            raise Refused(Error.NODE_NAME, str(error)) from None

    def _divided_by(self, traits: Traits) -> dict[Any, NodeSet]:
        """A site may have a line for each node, but few that differ in any one respect."""
        if traits not in self._divisions:
            alike = self._divisions[traits] = defaultdict(int)
            for group, nodes in self._nodes_of.items():
                alike[tuple(getattr(group, name) for name in traits)] |= nodes
        return self._divisions[traits]

    def where(self, traits: Traits, test: Callable[..., bool]) -> NodeSet:
        """The nodes for which the values of these traits pass the test."""
        alike = self._divided_by(traits)
        return reduce(or_, (nodes for values, nodes in alike.items() if test(*values)), 0)

    def groups_in(self, nodes: NodeSet) -> dict[NodeGroup, int]:
        """Each kind of node in the set, and how many there are of it."""
        within = {group: members & nodes for group, members in self._nodes_of.items()}
        return {group: members.bit_count() for group, members in within.items() if members}

    def by_size(self, nodes: NodeSet) -> list[NodeSet]:
        """The set, divided into nodes that are alike to a limit. The smallest come first.

        Where memory differs from node to node, it is taken in bands.
        """
        sizes = self._divided_by(("cpus", "gpus", "memory_mb", "cpus_per_core"))
        present = sorted(size for size, members in sizes.items() if members & nodes)
        alike: dict[tuple[int, ...], NodeSet] = defaultdict(int)
        for cpus, gpus, memory_mb, threads in present:
            band = memory_mb if len(present) <= _MOST_EXACT_SIZES else _top(memory_mb)
            alike[cpus, gpus, band, threads] |= sizes[cpus, gpus, memory_mb, threads] & nodes
        return list(alike.values())

    def up_to_each_memory(self, nodes: NodeSet) -> list[NodeSet]:
        """Growing parts of the set: those with the least memory, then those with the next too."""
        alike = sorted(self._divided_by(("memory_mb",)).items())
        return list(accumulate(filter(None, (members & nodes for _, members in alike)), or_))

    def to_slice(self, share: Share) -> Slice:
        node, gres = self.index[share.node], self._row(share.gres)
        return Slice(node, share.tasks, share.cpus, share.shared, share.memory_mb, gres)

    def to_shares(
        self, slices: list[Slice], held_on: Callable[[str], Iterable[Share]]
    ) -> tuple[Share, ...]:
        """In the order of the nodes' names, with GPUs that no share `held_on` the node has."""
        shares = []
        for part in slices:
            name = self.names[part.node]
            gres = self._gres_of(part, self.groups[name]) if any(part.gres) else ()
            gpus = _free_gpus(self.groups[name], gres, held_on(name)) if gres else ()
            shares.append(
                Share(name, part.tasks, part.cpus, part.memory_mb, part.shared, gres, gpus)
            )
        if len(shares) > 1:
            shares.sort(key=lambda share: natural_order(share.node))
        return tuple(shares)

    def tres_of(self, slices: list[Slice], partition: str) -> Tres:
        gpu_kinds = [at for at, (name, _) in enumerate(self.kinds) if name == GPU]
        size = Sizing(
            nodes=len(slices),
            cpus=sum(part.cpus for part in slices),
            memory_mb=sum(part.memory_mb for part in slices),
            gpus=sum(part.gres[at] for part in slices for at in gpu_kinds),
        )
        return metering.asked_for(size, partition, self.config)

    def kinds_of(self, gres: Gres) -> int:
        """The kinds that can meet a request, as a bit for each."""
        return sum(
            1 << index
            for index, (name, model) in enumerate(self.kinds)
            if name == gres.name and gres.model.lower() in ("", model.lower())
        )

    def _gres_of(self, part: Slice, group: NodeGroup) -> tuple[Gres, ...]:
        """In the node's own order, which is that of its GPU indexes."""
        given = dict(zip(self.kinds, part.gres, strict=True))
        kinds = dict.fromkeys((gres.name, gres.model) for gres in group.gres)
        return tuple(Gres(*kind, given[kind]) for kind in kinds if given[kind])


def _top(memory_mb: int) -> int:
    """Of its band, which is at most an eighth of it wide."""
    return memory_mb | (1 << max(memory_mb.bit_length() - _BAND_BITS, 0)) - 1


def _free_gpus(
    group: NodeGroup, given: Sequence[Gres], neighbours: Iterable[Share]
) -> tuple[int, ...]:
    taken = {index for share in neighbours for index in share.gpu_indexes}
    wanted = {gres.model: gres.count for gres in given if gres.name == GPU}
    chosen = []
    for index, model in enumerate(group.gpu_models):
        if index not in taken and wanted.get(model):
            wanted[model] -= 1
            chosen.append(index)
    return tuple(chosen)

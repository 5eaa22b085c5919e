"""What each of the nodes that suit a waiting job is short of."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress
from math import ceil

from msgspec.structs import replace

from shoal_config.model import NodeStatus
from shoal_placement import Load, NodeSet, Request, Verdict
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.pacing import spend
from shoal_scheduler.decisions.ranking import may_preempt
from shoal_scheduler.decisions.victims import TRIAL_WORK, Search
from shoal_state import Job
from shoal_syntax import hostlist

_BUSY = {
    Verdict.USABLE: "with room",
    Verdict.BUSY_CPUS: "with too few free CPUs",
    Verdict.BUSY_MEMORY: "with too little free memory",
    Verdict.BUSY_GRES: "with too few free GPUs or other resources",
    Verdict.UNAVAILABLE: "down or drained",
}


def census(books: Books, job: Job, lane: Lane) -> Iterator[str]:
    shape = lane.kind.shape
    suit = f"{lane.nodes.bit_count()} nodes in {shape.partition} that suit it"
    tally = _tally(books, books.load, lane)
    yield f"It needs {shape.size.nodes} of the {suit}" + f": {tally}" * bool(tally) + "."
    if may_preempt(books.state, job, shape.partition):
        search = Search(books, books.holdings.all())
        is_done = spend(search.clear_for(job, shape.partition), TRIAL_WORK)
        if is_done and (after := _tally(books, search.soon, lane)) != tally:
            yield f"If it preempted every job that it may, there would be {after}."


def _tally(books: Books, load: Load, lane: Lane) -> str:
    request, nodes = lane.wishes[-1].request, lane.kind.shape.size.nodes
    verdicts = load.explain(request, books.available)
    if not load.find(request, books.available & lane.nodes):
        # Room for one of its tasks is not then what counts.
        shares = load.explain(_even_share(request, nodes), books.available)
        verdicts = bytes(
            share if least == Verdict.USABLE else least
            for least, share in zip(verdicts, shares, strict=True)
        )
    counts = Counter(compress(verdicts, _members(lane.nodes)))
    parts = [f"{n} {text}" for each, text in _BUSY.items() if (n := counts.pop(each, 0))]
    return ", ".join(parts + [f"{counts.total()} with room for only part of it"] * bool(counts))


def _even_share(request: Request, nodes: int) -> Request:
    """For what each node would have, of the tasks and GPUs that may be spread in any way."""
    demand = request.demand
    if demand.tasks:
        demand = replace(demand, tasks=0, tasks_per_node=ceil(demand.tasks / nodes))
    if demand.gpus:
        demand = replace(demand, gpus=0, gpus_per_node=ceil(demand.gpus / nodes))
    return Request(request.pool, demand)


def _members(nodes: NodeSet) -> Iterator[int]:
    return map(int, f"{nodes:b}"[::-1])


def outages(books: Books, lane: Lane) -> Iterator[str]:
    """Of the nodes that it names, if any of those is out, or else of all that suit it."""
    inventory, out = books.inventory, lane.nodes & ~books.available
    out = out & inventory.named(lane.kind.shape.resources.nodelist) or out
    alike: dict[str, list[str]] = defaultdict(list)
    for name in compress(inventory.names, _members(out)):
        node = books.state.nodes[name]
        how = {NodeStatus.DRAIN: "Drained", NodeStatus.DOWN: "Down"}.get(
            node.status, "Not responding"
        )
        alike[how + f" ({node.reason})" * bool(node.reason)].append(name)
    return (f"{how}: {hostlist.compress(names)}." for how, names in alike.items())

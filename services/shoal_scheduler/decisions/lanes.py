"""The jobs that could start, and starting them.

Jobs start in order of partition tier, priority and submission. A job that must wait keeps the jobs
behind it off the nodes that it could use, and no others. Jobs of one shape share a lane, and only a
lane's first job is ever tried, so a pass costs the same however many are waiting behind it.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from msgspec import Struct, field
from sortedcontainers import SortedDict, SortedList

from shoal_messages.jobs import Reason, Terms
from shoal_placement import NodeSet, Request, Slice, Verdict
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.shapes import Shape, place, requests_for
from shoal_state import Job

Rank = tuple[int, int, int, int, int]  # Ends with the job's id. Lowest goes first.

_AS_BITS = bytes(b"01"[verdict == Verdict.USABLE] for verdict in range(256))


class Lane(Struct, eq=False):
    shape: Shape
    requests: list[Request]
    nodes: NodeSet  # Those that could take part of such a job.
    ranks: SortedList[Rank] = field(default_factory=SortedList)
    obstacle: Reason | None = None  # What holds up the whole lane, apart from busy nodes.
    judged_for: NodeSet | None = None
    has_nodes: bool = True


class Lanes:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._lanes: dict[Shape, Lane] = {}
        self._heads: dict[str, SortedDict[Rank, Lane]] = {}
        self._places: dict[int, list[tuple[Lane, Rank]]] = {}
        self._first_in_line: set[int] = set()
        self.unexplained: set[int] = set()  # Jobs whose reason may have changed.

    def add(self, job: Job, options: list[Terms]) -> None:
        """Raises Refused if the configuration has lost something that the job names."""
        places = []
        for terms in options:
            tier = self._books.inventory.partitions[terms.partition].priority_tier
            rank = (-tier, -job.priority, job.array_id or job.id, job.first_task, job.id)
            places.append(
                (self._lane(Shape(terms.partition, job.spec.resources, terms.size)), rank)
            )
        for lane, rank in places:
            heads = self._heads.setdefault(lane.shape.partition, SortedDict())
            if lane.ranks:
                del heads[lane.ranks[0]]
            lane.ranks.add(rank)
            heads[lane.ranks[0]] = self._lanes[lane.shape] = lane
        self._places[job.id] = places
        self.unexplained.add(job.id)

    def remove(self, job_id: int) -> bool:
        """Whether the job was in any lane."""
        places = self._places.pop(job_id, [])
        for lane, rank in places:
            heads = self._heads[lane.shape.partition]
            del heads[lane.ranks[0]]
            lane.ranks.remove(rank)
            if lane.ranks:
                heads[lane.ranks[0]] = lane
            else:
                del self._lanes[lane.shape]
        return bool(places)

    def _lane(self, shape: Shape) -> Lane:
        if lane := self._lanes.get(shape):
            return lane
        inventory = self._books.inventory
        requests, nodes = requests_for(inventory, shape), 0
        for request in requests:
            verdicts = inventory.idle.explain(request, inventory.pool.everything)
            usable = int(verdicts.translate(_AS_BITS)[::-1], 2)
            named_all = request.demand.required.bit_count() >= request.demand.max_nodes
            nodes |= usable & request.demand.required if named_all else usable
        return Lane(shape, requests, nodes)

    def starts(self) -> Iterator[tuple[Job, str, list[Slice]]]:
        """The jobs that can start, in order; and, with no slices, those whose array is at its
        throttle. The caller starts or removes each before it takes the next."""
        books = self._books
        self.unexplained |= self._first_in_line
        self._first_in_line = set()
        unfenced = books.available
        line = [(next(iter(heads)), name) for name, heads in self._heads.items() if heads]
        heapify(line)
        while line:
            rank, partition = heappop(line)
            heads = self._heads[partition]
            if lane := heads.get(rank):
                job = books.state.jobs[rank[-1]]
                if job.array_id and books.state.arrays[job.array_id].throttled:
                    yield job, partition, []
                elif not self._is_obstructed(lane):
                    if slices := place(books.load, lane.requests, unfenced):
                        yield job, partition, slices
                    else:
                        if not lane.nodes & books.available & ~unfenced:
                            self._first_in_line.add(job.id)
                        unfenced &= ~lane.nodes
            members = books.inventory.nodes_in[partition] & books.available
            following = next(heads.irange(rank, inclusive=(False, True)), None)
            if following and (members & unfenced or not members):
                heappush(line, (following, partition))
        self.unexplained |= self._first_in_line

    def _is_obstructed(self, lane: Lane) -> bool:
        books = self._books
        if lane.judged_for != books.available:
            lane.judged_for = books.available
            lane.has_nodes = bool(place(books.inventory.idle, lane.requests, books.available))
        obstacle = None
        if not lane.has_nodes:
            obstacle = Reason.NODES_UNAVAILABLE
        elif lane.shape.resources.licenses and not self._has_licences(lane):
            obstacle = Reason.LICENSES
        if obstacle is not lane.obstacle:
            lane.obstacle = obstacle
            self.unexplained.update(rank[-1] for rank in lane.ranks)
        return obstacle is not None

    def _has_licences(self, lane: Lane) -> bool:
        state = self._books.state
        free = {g.name: g.count - state.licenses_used.get(g.name, 0) for g in state.config.licenses}
        for licence in lane.shape.resources.licenses:
            free[licence.name] = free.get(licence.name, 0) - licence.count
        return all(free[licence.name] >= 0 for licence in lane.shape.resources.licenses)

    def take_reasons(self) -> Iterator[tuple[int, Reason]]:
        unexplained, self.unexplained = self.unexplained, set()
        for job_id in unexplained & self._places.keys():
            obstacles = [lane.obstacle for lane, _ in self._places[job_id]]
            if job_id in self._first_in_line:
                yield job_id, Reason.RESOURCES
            else:
                yield job_id, (all(obstacles) and obstacles[0]) or Reason.PRIORITY

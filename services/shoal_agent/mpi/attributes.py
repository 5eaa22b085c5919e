"""A step described in the PMIx standard's attributes."""

from ctypes import c_bool, c_uint16, c_uint32

from shoal_agent.mpi.libpmix import Attributes, Rank
from shoal_agent.mpi.world import SERVER_NAME, World


def of_server(world: World, folder: str) -> Attributes:
    return [
        ("pmix.srv.nspace", SERVER_NAME),
        ("pmix.srv.rank", Rank(0)),
        ("pmix.hname", world.nodes[world.here]),
        ("pmix.srvr.tmpdir", folder),
        ("pmix.sys.tmpdir", folder),
        ("pmix.tcp.disipv6", c_bool(True)),
    ]


def of_job(world: World, folder: str) -> Attributes:
    size = c_uint32(world.size)
    job: Attributes = [
        ("pmix.jobid", world.name),
        ("pmix.univ.size", size),
        ("pmix.max.size", size),
        ("pmix.job.size", size),
        ("pmix.job.napps", c_uint32(1)),
        ("pmix.num.nodes", c_uint32(len(world.nodes))),
        ("pmix.tmpdir", folder),
        ("pmix.nsdir", f"{folder}/job"),
        ("pmix.tdir.rmclean", c_bool(True)),
    ]
    for node, ranks in enumerate(world.ranks):
        job.append(("pmix.node.arr", _of_node(world, node)))
        job += [("pmix.pdata", _of_rank(world, node, *place)) for place in enumerate(sorted(ranks))]
    return job


def _of_node(world: World, node: int) -> Attributes:
    ranks = sorted(world.ranks[node])
    return [
        ("pmix.nodeid", c_uint32(node)),
        ("pmix.hname", world.nodes[node]),
        ("pmix.lpeers", ",".join(map(str, ranks))),
        ("pmix.lldr", Rank(ranks[0])),
        ("pmix.local.size", c_uint32(len(ranks))),
        ("pmix.node.size", c_uint32(len(ranks))),
    ]


def _of_rank(world: World, node: int, local_rank: int, rank: int) -> Attributes:
    return [
        ("pmix.rank", Rank(rank)),  # This must come first.
        ("pmix.grank", Rank(rank)),
        ("pmix.apprank", Rank(rank)),
        ("pmix.appnum", c_uint32(0)),
        ("pmix.lrank", c_uint16(local_rank)),
        ("pmix.nrank", c_uint16(local_rank)),
        ("pmix.nodeid", c_uint32(node)),
        ("pmix.hname", world.nodes[node]),
    ]

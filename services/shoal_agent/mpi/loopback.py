"""Keeping other users off a loopback TCP port.

Over TCP, PMI-1 checks nobody and libpmix believes whichever uid a client claims. These functions
leave it to the kernel.
"""

import os
import socket
import struct
from collections.abc import Iterator

ADDRESS = "127.0.0.1"

# See sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_NLM_F_REQUEST, _NLM_F_DUMP = 0x1, 0x300
_ESTABLISHED, _SYN_RECEIVED, _CLOSE_WAIT = 1, 3, 8
_CONNECTED_STATES = 1 << _ESTABLISHED | 1 << _SYN_RECEIVED | 1 << _CLOSE_WAIT
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHH8x")  # Length, type, flags.
_QUERY = struct.Struct("=BB2xI")  # Family, protocol, states.
_ENDS = struct.Struct("!HH16s16s4x8s")  # Ports, addresses, cookie.
_REPLY = struct.Struct("=xB6x4s52xI")  # State, local address, uid.
_REPLY_BYTES = 1 << 15

# See linux/tcp.h.
_TCP_MD5SIG_EXT, _TCP_MD5SIG_FLAG_PREFIX = 32, 1
_SIGNING = struct.Struct("=H126xBBH4x80s")  # Peer's family, flags, prefix length, key length, key.


def peer_uid(connection: socket.socket) -> int | None:
    """Who owns the other end. None if it has been closed, and so has no owner."""
    try:
        their_address, their_port = connection.getpeername()
    except OSError:
        return None
    our_address, our_port = connection.getsockname()
    addresses = map(socket.inet_aton, (their_address, our_address))
    try:
        [(state, _, uid)] = _sockets(_ENDS.pack(their_port, our_port, *addresses, _NO_COOKIE))
    except FileNotFoundError:
        has_connections(our_port)  # Raises if the error meant that this kernel cannot tell.
        return None
    return uid if state == _ESTABLISHED else None


def has_connections(port: int) -> bool:
    """Whether anyone is connected to a loopback port, or part of the way there."""
    found = _sockets(_ENDS.pack(port, 0, b"", b"", _NO_COOKIE), _NLM_F_DUMP)
    return any(address == socket.inet_aton(ADDRESS) for _, address, _ in found)


def require_key(end: socket.socket, key: bytes) -> None:
    """Has the kernel sign the socket's packets, and drop any for it that are not (RFC 2385)."""
    for_all_peers = _SIGNING.pack(socket.AF_INET, _TCP_MD5SIG_FLAG_PREFIX, 0, len(key), key)
    end.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, for_all_peers)


def _sockets(ends: bytes, flags: int = 0) -> Iterator[tuple[int, bytes, int]]:
    """The state, local address and owner of each TCP socket that matches."""
    query = _QUERY.pack(socket.AF_INET, socket.IPPROTO_TCP, _CONNECTED_STATES) + ends
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST | flags)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + query)
        replies = kernel.recv(_REPLY_BYTES)
        while (head := _HEADER.unpack_from(replies))[1] == _SOCK_DIAG_BY_FAMILY:
            yield _REPLY.unpack_from(replies, _HEADER.size)
            if not flags & _NLM_F_DUMP:
                return
            replies = replies[head[0] :] or kernel.recv(_REPLY_BYTES)
    if error := -struct.unpack_from("i", replies, _HEADER.size)[0]:
        raise OSError(error, os.strerror(error))

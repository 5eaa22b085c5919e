"""Messages that carry descriptors, on a blocking Unix stream socket. A lost peer is an EOFError."""

from __future__ import annotations

from _socket import CMSG_SPACE, SCM_RIGHTS, SOL_SOCKET, socket
from struct import Struct, pack

TYPE_CHECKING = False  # The forker does without `typing`, to stay small.
if TYPE_CHECKING:
    from collections.abc import Sequence

_SIZE = Struct("i")
_ROOM = CMSG_SPACE(64 * _SIZE.size)


def enclose(descriptors: Sequence[int]) -> list[tuple[int, int, bytes]]:
    return [(SOL_SOCKET, SCM_RIGHTS, pack(f"{len(descriptors)}i", *descriptors))]


def send(line: socket, body: bytes, descriptors: Sequence[int] = ()) -> None:
    data = _SIZE.pack(len(body)) + body
    try:
        sent = line.sendmsg([data], enclose(descriptors)) if descriptors else 0
        if sent < len(data):
            line.sendall(data[sent:])
    except ConnectionError:
        raise EOFError from None


def read(line: socket, most_bytes: int) -> tuple[bytes, Sequence[int]]:
    """Whatever comes next, with the descriptors that it encloses."""
    data, rights, _, _ = line.recvmsg(most_bytes, _ROOM)
    return data, memoryview(rights[0][2]).cast("i") if rights else ()


def receive(line: socket) -> tuple[bytes, Sequence[int]]:
    try:
        piece, descriptors = read(line, _SIZE.size)
        size, body = _SIZE.unpack(piece)[0] if piece else 0, b""
        while piece and len(body) < size:
            body += (piece := line.recv(size - len(body)))
    except ConnectionError:
        raise EOFError from None
    if not piece:
        raise EOFError
    return body, descriptors

"""The user's X11 credentials."""

import re
import socket

_LOCAL, _ANY_HOST = 256, 65535
_PROTOCOL = b"MIT-MAGIC-COOKIE-1"


def parse_display(text: str) -> str:
    """`HOST:NUMBER`, without the screen."""
    if not (match := re.fullmatch(r"([\w.-]*:[0-9]{1,4})(\.[0-9]+)?", text, re.ASCII)):
        raise ValueError(f"DISPLAY is {text!r}" if text else "DISPLAY is not set")
    return match[1]


def cookie_for(display: str, xauthority: bytes) -> bytes:
    """Empty if the file has none. Each entry is a family and four counted strings."""
    number, fallback, at = display.rpartition(":")[2].encode(), b"", 0
    while at < len(xauthority):
        family, fields, at = int.from_bytes(xauthority[at : at + 2], "big"), [], at + 2
        for _ in range(4):
            end = at + 2 + int.from_bytes(xauthority[at : at + 2], "big")
            fields.append(xauthority[at + 2 : end])
            at = end
        address, its_number, protocol, cookie = fields
        if protocol == _PROTOCOL and its_number in (number, b""):
            if family == _ANY_HOST or (family, address) == (_LOCAL, socket.gethostname().encode()):
                return cookie
            fallback = fallback or cookie
    return fallback

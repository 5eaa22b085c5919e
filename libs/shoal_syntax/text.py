"""Users' bytes as text that JSON and Postgres can hold, and as text that a terminal can show.

A file name need not be UTF-8. Python stands lone surrogates in for the stray bytes, but those
cannot be stored, so they are moved to a private-use block and back.
"""

_STORABLE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_ORIGINAL = {private: surrogate for surrogate, private in _STORABLE.items()}
_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029, *range(0x202A, 0x202F))
_VISIBLE = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *range(0x2066, 0x206A))} | {
    private: f"\\x{private & 0xFF:02x}" for private in _ORIGINAL
}


def from_bytes(raw: bytes) -> str:
    text = raw.decode(errors="surrogateescape")
    return text if text.isascii() else text.translate(_STORABLE)


def to_bytes(text: str) -> bytes:
    return (text if text.isascii() else text.translate(_ORIGINAL)).encode(errors="surrogateescape")


def printable(text: str) -> str:
    """Control characters become escapes, so that a job's name cannot drive a terminal."""
    return text if text.isprintable() else text.translate(_VISIBLE)

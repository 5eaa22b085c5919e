"""Signal names, and the `--signal` option's `[B:]SIGNAL[@SECONDS]`."""

import signal

from msgspec import Struct

from shoal_syntax.quantities import parse_count


class LimitWarning(Struct, frozen=True, omit_defaults=True):
    signal: int
    seconds_before: int = 60
    batch_shell: bool = False


def parse_signal(text: str) -> int:
    if text.isdigit():
        return parse_count(text, most=signal.SIGRTMAX)
    try:
        return signal.Signals["SIG" + text.upper().removeprefix("SIG")].value
    except KeyError:
        raise ValueError(f"{text!r} is not a signal's name or number") from None


def parse_warning(text: str) -> LimitWarning:
    flags, _, rest = text.rpartition(":")
    name, at, seconds = rest.partition("@")
    if set(flags.upper()) - set("BR:"):
        raise ValueError(f"{text!r} is not [B:]SIGNAL[@SECONDS]")
    before = parse_count(seconds, most=65535) if at else 60
    return LimitWarning(parse_signal(name), before, "B" in flags.upper())

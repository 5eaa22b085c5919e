"""Time limits and elapsed times."""

import re

UNLIMITED = 2**32 - 1  # Minutes. Larger than any limit, so that comparisons need no special case.
MAX_MINUTES = 100 * 365 * 24 * 60

_DURATION = re.compile(r"(?:([0-9]{1,12})-)?([0-9]{1,12}(?::[0-9]{1,12}){0,2})")
_FORMS = "use MINUTES, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS"


def parse_seconds(text: str) -> int:
    if not (match := _DURATION.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a length of time; {_FORMS}")
    days, clock = match[1], [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if days or len(clock) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(n * unit for n, unit in zip(clock, units, strict=False))
    if seconds > MAX_MINUTES * 60:
        raise ValueError(f"{text} is more than 100 years; say UNLIMITED for no limit")
    return seconds


def parse_limit(text: str) -> int:
    """Whole minutes, rounded up as Slurm does. Zero means no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return UNLIMITED
    return -(-parse_seconds(text) // 60) or UNLIMITED


def short(seconds: int) -> str:
    """`5:07`, `2:00:00` or `1-00:00:00`, as squeue and sinfo print."""
    if seconds >= 86400:
        return padded(seconds)
    minutes = seconds // 60
    if minutes >= 60:
        return f"{minutes // 60}:{minutes % 60:02}:{seconds % 60:02}"
    return f"{minutes}:{seconds % 60:02}"


def padded(seconds: int) -> str:
    """`00:05:07` or `1-00:00:00`, as sacct and scontrol print."""
    clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{seconds // 86400}-{clock}" if seconds >= 86400 else clock


def short_limit(minutes: int, unlimited: str = "UNLIMITED") -> str:
    return unlimited if minutes == UNLIMITED else short(minutes * 60)


def padded_limit(minutes: int) -> str:
    return "UNLIMITED" if minutes == UNLIMITED else padded(minutes * 60)


def cpu_time(seconds: float) -> str:
    """`00:01.250` under an hour, as sacct prints CPU time."""
    milliseconds = int(seconds * 1000)
    if not 0 < milliseconds < 3_600_000:
        return padded(int(seconds))
    return f"{milliseconds // 60000:02}:{milliseconds // 1000 % 60:02}.{milliseconds % 1000:03}"

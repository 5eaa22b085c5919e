"""Points in time, as `--begin` and `sacct -S` take them and as the commands print them."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo

_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NAMED_DAYS = {"today": 0, "tomorrow": 1}
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_OFFSET = re.compile(r"now(?:\s*([+-])\s*([0-9]{1,10})\s*([a-z]*))?")
_DATE = re.compile(
    r"""(?:(?P<named>today|tomorrow)
         | (?P<iso>\d{4}-\d\d?-\d\d?)
         | (?P<month>\d\d?)[/.](?P<day>\d\d?)(?:[/.](?P<year>\d{4}|\d\d))?
         | (?P<packed>\d{6}|\d{4})
        )(?:$|[-t\s]\s*)""",
    re.VERBOSE | re.ASCII,
)
_CLOCK = re.compile(r"(\d\d?)(?::(\d\d?)(?::(\d\d?))?|(?=\s*[ap]m))\s*([ap]m)?", re.ASCII)
_FORMS = "use YYYY-MM-DD[THH:MM[:SS]], HH:MM, MM/DD, noon"


def parse_moment(text: str, now: datetime, *, past: bool = False) -> int:
    """Seconds since the epoch. A time of day alone is the next one, or today's if `past`."""
    try:
        moment = int(_moment(text.strip().lower(), now, past).timestamp())
    except (ValueError, OverflowError):
        relative = "today or now-1hour" if past else "tomorrow or now+2hours"
        raise ValueError(f"{text!r} is not a date or time; {_FORMS}, {relative}") from None
    return max(moment, 1)  # Zero means "no time" everywhere else.


def _moment(text: str, now: datetime, past: bool) -> datetime:
    if offset := _OFFSET.fullmatch(text):
        sign, count, unit = offset.groups("")
        scales = [scale for name, scale in _UNITS.items() if name.startswith(unit)]
        if not scales:
            raise ValueError(unit)
        seconds = int(sign + count or 0) * scales[0]
        return datetime.fromtimestamp(now.timestamp() + seconds, now.tzinfo)
    if day := _DATE.match(text):
        rest = text[day.end() :]
        clock = _clock(rest) if rest else time()
        return datetime.combine(_date(day, now.date(), past), clock, now.tzinfo)
    today = datetime.combine(now.date(), _clock(text), now.tzinfo)
    return today if past or today > now else today + timedelta(days=1)


def _date(match: re.Match[str], today: date, past: bool) -> date:
    if match["named"]:
        return today + timedelta(days=_NAMED_DAYS[match["named"]])
    if match["iso"]:
        return date(*map(int, match["iso"].split("-")))
    packed = match["packed"]
    month, day, year = (
        (packed[:2], packed[2:4], packed[4:]) if packed else match.group("month", "day", "year")
    )
    if year:
        return date(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day))
    with suppress(ValueError):  # 29 February may exist only in the other year.
        this_year = date(today.year, int(month), int(day))
        if this_year == today or (this_year < today) == past:
            return this_year
    return date(today.year + (-1 if past else 1), int(month), int(day))


def _clock(text: str) -> time:
    if text in _NAMED_HOURS:
        return time(_NAMED_HOURS[text])
    if not (match := _CLOCK.fullmatch(text)):
        raise ValueError(text)
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4] and hour <= 12:
        hour = hour % 12 + (12 if match[4] == "pm" else 0)
    return time(hour, minute, second)


def format_moment(
    moment: int, style: str = "standard", now: float = 0, zone: tzinfo | None = None
) -> str:
    """`style` is a value of SLURM_TIME_FORMAT: standard, relative, or a strftime pattern."""
    local = datetime.fromtimestamp(moment, zone)
    if style == "relative":
        days = (local.date() - datetime.fromtimestamp(now, zone).date()).days
        style = _relative_pattern(days)
    elif "%" not in style:
        return local.isoformat()[: len("YYYY-MM-DDTHH:MM:SS")]
    # strftime's own %s would read the time in this process's zone.
    return local.strftime("%%".join(part.replace("%s", str(moment)) for part in style.split("%%")))


def _relative_pattern(days_ahead: int) -> str:
    if near := {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}.get(days_ahead):
        return near
    if abs(days_ahead) > 365:
        return "%-d %b %Y"
    return "%a %H:%M" if 0 < days_ahead < 7 else "%-d %b %H:%M"

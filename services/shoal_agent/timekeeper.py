"""When to warn, pause, stop and kill an attempt. The caller brings the clock and sends signals."""

from enum import Enum, auto

from shoal_messages.orders import Control

_KILL_AGAIN_S = 0.1  # A process may have been forked while the others were being killed.
_LAST_WORDS_S = 5


class Act(Enum):
    WARN = auto()
    TIME_OUT = auto()
    STOP = auto()
    KILL = auto()
    PAUSE = auto()
    CONTINUE = auto()


class Timekeeper:
    def __init__(
        self,
        now: float,
        kill_wait_s: float,
        overtime_s: float = 0,
        warning_s: float | None = None,
        deaf: bool = False,
    ) -> None:
        """A `deaf` one takes no orders: it is for clearing up, which nothing should cut short."""
        self.deaf = deaf
        self._began, self._kill_wait_s = now, kill_wait_s
        self._overtime_s, self._warning_s = overtime_s, warning_s
        self._limit_s: float | None = None
        self._paused_at: float | None = None
        self._kill_at: float | None = None
        self._warned = False
        self._kills = 0

    @property
    def ending(self) -> bool:
        return self._kill_at is not None

    @property
    def overdue(self) -> bool:
        """The killing began a while ago, so whatever is left is waiting for something in vain."""
        return self._kills * _KILL_AGAIN_S > _LAST_WORDS_S

    def obey(self, control: Control, now: float) -> Act | None:
        if self.deaf:
            return None
        if self.ending:
            self._kill_at = now if control.at_once else self._kill_at
            return None
        if control.limit_s != self._limit_s:
            self._limit_s = control.limit_s
            self._warned &= (self._warning_at or 0) <= now  # A longer limit earns a new warning.
        if control.stop:
            self._kill_at = now + (_KILL_AGAIN_S if control.at_once else self._kill_wait_s)
            return Act.STOP
        if control.suspended and self._paused_at is None:
            self._paused_at = now
            return Act.PAUSE
        if not control.suspended and self._paused_at is not None:
            self._began, self._paused_at = self._began + now - self._paused_at, None
            return Act.CONTINUE
        return None

    def end(self, now: float) -> None:
        self._kill_at = now + self._kill_wait_s

    @property
    def _warning_at(self) -> float | None:
        if self._limit_s is None or self._warning_s is None:
            return None
        return self._began + self._limit_s - self._warning_s

    def _next(self) -> tuple[float, Act] | None:
        if self._kill_at is not None:
            return self._kill_at, Act.KILL
        if self._limit_s is None or self._paused_at is not None:
            return None
        if not self._warned and (warning_at := self._warning_at) is not None:
            return warning_at, Act.WARN
        return self._began + self._limit_s + self._overtime_s, Act.TIME_OUT

    @property
    def due(self) -> float | None:
        return upcoming[0] if (upcoming := self._next()) else None

    def tick(self, now: float) -> Act | None:
        if not (upcoming := self._next()) or upcoming[0] > now:
            return None
        match act := upcoming[1]:
            case Act.WARN:
                self._warned = True
            case Act.TIME_OUT:
                self.end(now)
            case Act.KILL:
                self._kill_at, self._kills = now + _KILL_AGAIN_S, self._kills + 1
        return act

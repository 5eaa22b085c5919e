"""How many launches may be under way at once. No I/O.

A burst of short jobs runs fastest on a few supervisors that stay warm. A launch is over when its
job ends, or has run long enough to look like staying.
"""

from math import inf

_LAUNCH_S = 0.01
# While jobs keep ending, a late one more likely shows a busy host, which more would only slow.
_PATIENT_LAUNCH_S = 0.04


class LaunchWindow:
    def __init__(self, size: int) -> None:
        self._size = size
        self._over_at: dict[object, float] = {}  # Soonest first.
        self._last_end_at = 0.0

    @property
    def room(self) -> int:
        return self._size - len(self._over_at)

    @property
    def due(self) -> float | None:
        """When there will be more room, even if no job ends."""
        return next(iter(self._over_at.values()), None)

    def begin(self, launch: object, now: float) -> None:
        self._over_at[launch] = max(now + _LAUNCH_S, self._last_end_at + _PATIENT_LAUNCH_S)

    def end(self, launch: object, now: float) -> None:
        if now < self._over_at.pop(launch, -inf) + _PATIENT_LAUNCH_S:  # It was a short job.
            self._last_end_at = now

    def expire(self, now: float) -> None:
        self._over_at = {launch: due for launch, due in self._over_at.items() if due > now}

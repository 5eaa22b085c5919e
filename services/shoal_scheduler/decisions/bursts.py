"""While submissions stream in, what agents say can wait for the next one, and share its turn."""

from math import inf

from shoal_messages import requests as r

_LONGEST_GAP_S = 0.03


class Burst:
    def __init__(self) -> None:
        self._last_at = self._over_at = -inf

    def notice(self, action: r.Action, now: float) -> None:
        """Any other request ends it, since its sender may be waiting to hear from a node."""
        is_batch = isinstance(action, r.Submit) and not action.spec.leased
        goes_on = is_batch and now - self._last_at < _LONGEST_GAP_S
        self._last_at = now if is_batch else -inf
        self._over_at = now + _LONGEST_GAP_S if goes_on else -inf

    def patience_s(self, now: float) -> float:
        return max(self._over_at - now, 0)

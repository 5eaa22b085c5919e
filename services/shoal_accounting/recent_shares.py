"""Fair shares for listings. Most are sorted by priority, and the tree is slow to work out."""

from shoal_accounting.projector import Projector
from shoal_messages.policy import Payer
from shoal_state.fair_tree import fair_shares

_KEPT_S_PER_PAYER = 0.001  # A tenth of the time for which the scheduler keeps its own.


class RecentShares:
    def __init__(self, projector: Projector) -> None:
        self._projector = projector
        self._shares: dict[Payer, float] = {}
        self._basis: object = None
        self._made_at = 0.0

    def at(self, now: float) -> dict[Payer, float]:
        """Only usage may be out of date: a change of policy or a new user shows at once."""
        state = self._projector.state
        basis = self._projector.policy_version, len(state.meters)
        is_recent = 0 <= now - self._made_at < _KEPT_S_PER_PAYER * len(self._shares)
        if basis != self._basis or not is_recent:
            self._shares, self._basis, self._made_at = fair_shares(state, now), basis, now
        return self._shares

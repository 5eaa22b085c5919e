"""Everything that crosses the bus: events, requests, orders and queries."""

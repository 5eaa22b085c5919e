"""Accounting: it projects the log into Postgres, answers queries, and delivers mail."""

"""The tables. They are a cache of the log: those of an older version are built afresh."""

from typing import get_type_hints

from shoal_messages.queries import JobRow, Json

VERSION = 3

_SQL_TYPES: dict[object, str] = {
    int: "bigint NOT NULL",
    int | None: "bigint",
    bool: "boolean NOT NULL",
    str: 'text COLLATE "C" NOT NULL',
    list[str]: "text[] NOT NULL",
    Json: "json NOT NULL",
}
_JOB_COLUMNS = ", ".join(
    f"{name} {_SQL_TYPES[kind]}" for name, kind in get_type_hints(JobRow).items()
)

# Postgres samples a growing table every few seconds. Only the indexed columns decide a plan.
_INDEXED = ("id", "array_id", "state", "ended_at", "uid")
_STATISTICS = ", ".join(
    f"ALTER {name} SET STATISTICS {20 if name in _INDEXED else 0}" for name in JobRow._fields
)

UNFINISHED = "state IN ('PD', 'R', 'S', 'CG')"

TABLES = f"""
    CREATE TABLE shoal.jobs ({_JOB_COLUMNS}, PRIMARY KEY (id, attempt));
    CREATE INDEX ON shoal.jobs (array_id) WHERE array_id <> id;
    CREATE INDEX ON shoal.jobs (state) WHERE {UNFINISHED};
    CREATE INDEX ON shoal.jobs (ended_at);
    CREATE INDEX ON shoal.jobs (uid, ended_at);
    CREATE TABLE shoal.steps ({_JOB_COLUMNS}, PRIMARY KEY (id, attempt, step));
    ALTER TABLE shoal.jobs {_STATISTICS};
    ALTER TABLE shoal.steps {_STATISTICS};
    CREATE TABLE shoal.turns (
        position bigint PRIMARY KEY, at float8 NOT NULL, topics text[] COLLATE "C" NOT NULL
    );
    CREATE INDEX ON shoal.turns (at);
    CREATE INDEX ON shoal.turns USING gin (topics);
    CREATE TABLE shoal.nodes (name text PRIMARY KEY, node json NOT NULL);
    CREATE TABLE shoal.cluster (config json NOT NULL);
    CREATE TABLE shoal.checkpoint (
        position bigint NOT NULL, digest text NOT NULL, licenses json NOT NULL, version int NOT NULL
    );
"""

CREATE = f"""
    DROP SCHEMA IF EXISTS shoal CASCADE;
    CREATE SCHEMA shoal;
    {TABLES}
    INSERT INTO shoal.cluster VALUES ('{{}}');
    INSERT INTO shoal.checkpoint VALUES (0, '', '{{}}', {VERSION});
"""

_NEW_VALUES = ", ".join(f"{name} = excluded.{name}" for name in JobRow._fields[3:])
_JOBS_AND_STEPS = ", ".join(
    f"""{table} AS (
        INSERT INTO shoal.{table} SELECT new.* FROM gate, unnest({rows}::shoal.{table}[]) AS new
        ON CONFLICT ON CONSTRAINT {table}_pkey DO UPDATE SET {_NEW_VALUES}
    )"""
    for table, rows in (("jobs", "$1"), ("steps", "$2"))
)

# One statement, so one transaction and one round trip. The rows hold all that changed from position
# $3 to $4, so any instance may write them if the checkpoint lies between. Past $4, another has
# done so. Before $3, commits have been lost: the position becomes NULL, and the whole write fails.
WRITE = f"""
    WITH gate AS (
        UPDATE shoal.checkpoint
        SET position = CASE WHEN position >= $3 AND version = {VERSION} THEN $4::bigint END,
            digest = $5, licenses = $6
        WHERE position < $4 RETURNING position
    ), {_JOBS_AND_STEPS}, turns AS (
        INSERT INTO shoal.turns SELECT new.* FROM gate, unnest($7::shoal.turns[]) AS new
        ON CONFLICT DO NOTHING
    ), nodes AS (
        INSERT INTO shoal.nodes SELECT new.* FROM gate, unnest($8::shoal.nodes[]) AS new
        ON CONFLICT (name) DO UPDATE SET node = excluded.node
    ), removed AS (
        DELETE FROM shoal.nodes USING gate WHERE name = ANY($9::text[])
    ), cluster AS (
        UPDATE shoal.cluster SET config = $10::json FROM gate WHERE $10::json IS NOT NULL
    )
    SELECT EXISTS (SELECT FROM gate)
"""

# Many jobs go in parts. An instance that stalls between them must not keep the others out.
BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'"
WRITE_MORE = f"WITH gate AS (SELECT), {_JOBS_AND_STEPS} SELECT"

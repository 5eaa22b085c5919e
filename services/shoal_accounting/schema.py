"""The tables. They are a cache of the log: when this text changes, they are built afresh."""

from hashlib import sha256
from typing import get_type_hints

from shoal_messages.queries import JobRow, Json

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

_NEW_VALUES = ", ".join(f"{name} = excluded.{name}" for name in JobRow._fields[3:])

UNFINISHED = "state IN ('PD', 'R', 'S', 'CG')"

_TABLES = f"""
    CREATE TABLE shoal.jobs ({_JOB_COLUMNS}, PRIMARY KEY (id, attempt));
    CREATE INDEX ON shoal.jobs (array_id) WHERE array_id <> id;
    CREATE INDEX ON shoal.jobs (state) WHERE {UNFINISHED};
    CREATE INDEX ON shoal.jobs (ended_at);
    CREATE INDEX ON shoal.jobs (uid, ended_at);
    CREATE TABLE shoal.steps ({_JOB_COLUMNS}, PRIMARY KEY (id, attempt, step));
    CREATE TABLE shoal.nodes (name text PRIMARY KEY, node json NOT NULL);
    CREATE TABLE shoal.cluster (config json NOT NULL);
    CREATE TABLE shoal.checkpoint (
        position bigint NOT NULL, digest text NOT NULL, licenses json NOT NULL, layout text NOT NULL
    );
"""

LAYOUT = sha256(_TABLES.encode()).hexdigest()

CREATE = f"""
    DROP SCHEMA IF EXISTS shoal CASCADE;
    CREATE SCHEMA shoal;
    {_TABLES}
    INSERT INTO shoal.cluster VALUES ('{{}}');
    INSERT INTO shoal.checkpoint VALUES (0, '', '{{}}', '{LAYOUT}');
"""

# One statement, so one transaction and one round trip. If the checkpoint is not where the writer
# left it, it becomes NULL and the whole write fails.
WRITE = f"""
    WITH jobs AS (
        INSERT INTO shoal.jobs SELECT * FROM unnest($1::shoal.jobs[])
        ON CONFLICT (id, attempt) DO UPDATE
        SET {_NEW_VALUES}
    ), steps AS (
        INSERT INTO shoal.steps SELECT * FROM unnest($9::shoal.steps[])
        ON CONFLICT (id, attempt, step) DO UPDATE
        SET {_NEW_VALUES}
    ), nodes AS (
        INSERT INTO shoal.nodes SELECT * FROM unnest($2::shoal.nodes[])
        ON CONFLICT (name) DO UPDATE SET node = excluded.node
    ), removed AS (
        DELETE FROM shoal.nodes WHERE name = ANY($3::text[])
    ), cluster AS (
        UPDATE shoal.cluster SET config = $4::json WHERE $4::json IS NOT NULL
    )
    UPDATE shoal.checkpoint
    SET licenses = $5, digest = $6, position = CASE WHEN position = $7 THEN $8::bigint END
"""

-- The queue whose slot a job takes, or '' for a service.
ALTER TABLE jobs ADD COLUMN queue TEXT NOT NULL DEFAULT 'default';
-- What was asked for, less the environment, in JSON. Jobs from before this column have none.
ALTER TABLE jobs ADD COLUMN spec TEXT;
DROP INDEX jobs_unfinished;
CREATE INDEX jobs_unfinished ON jobs (state, queue, work) WHERE state IN ('queued', 'running');

-- What a job needs in order to start. A ticket holds secrets, so a row is there only while its job
-- is queued, may be retried, or is the newest service of its name.
CREATE TABLE tickets (
    job_id TEXT PRIMARY KEY,
    script BLOB NOT NULL,
    ticket BLOB NOT NULL
);
INSERT INTO tickets SELECT job_id, script, ticket FROM queue;

CREATE TABLE waiting (
    position INTEGER PRIMARY KEY,
    job_id   TEXT NOT NULL UNIQUE,
    queue    TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at   TEXT NOT NULL,           -- '' if it has no delay
    blockers INTEGER NOT NULL         -- how many of the jobs that it comes after are unfinished
);
INSERT INTO waiting SELECT position, job_id, 'default', 0, '', 0 FROM queue;
DROP TABLE queue;
CREATE INDEX waiting_in_order ON waiting (queue, priority DESC, position) WHERE blockers = 0;
CREATE INDEX waiting_by_time ON waiting (due_at) WHERE due_at > '';

-- A row goes when either job ends.
CREATE TABLE dependencies (
    after_id TEXT NOT NULL,
    job_id   TEXT NOT NULL,
    PRIMARY KEY (after_id, job_id)
) WITHOUT ROWID;

CREATE TABLE paused (
    queue TEXT PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE schedules (
    owner       TEXT NOT NULL,
    name        TEXT NOT NULL,
    cron        TEXT NOT NULL,
    timezone    TEXT NOT NULL,
    spec        TEXT NOT NULL,        -- with the environment
    next_due    TEXT,
    last_job_id TEXT,
    PRIMARY KEY (owner, name)
);

-- Finished jobs in finishing order, for `idle` and for clean-up.
CREATE TABLE endings (
    finished_at TEXT NOT NULL,
    job_id      TEXT NOT NULL,
    kind        TEXT NOT NULL,
    seq         INTEGER NOT NULL,
    disk        INTEGER,              -- about what its files take; null once they are removed
    measured    INTEGER NOT NULL,     -- false while `disk` may be far off
    PRIMARY KEY (finished_at, job_id)
) WITHOUT ROWID;
INSERT INTO endings
SELECT json_extract(record, '$.finished_at'), json_extract(record, '$.id'), 'task', seq,
       16384 + json_extract(record, '$.output_bytes'),
       json_extract(record, '$.output_bytes') < 65536
           AND json_extract(record, '$.stderr') = 'merged'
FROM events WHERE type = 'job.finished';
CREATE INDEX endings_unmeasured ON endings (finished_at) WHERE NOT measured;

-- Events up to this one were removed.
ALTER TABLE store ADD COLUMN cleaned_seq INTEGER NOT NULL DEFAULT 0;
-- The last daemon's setting, for `idle` with no daemon, whose user may have other settings.
ALTER TABLE store ADD COLUMN idle_grace REAL NOT NULL DEFAULT 60;

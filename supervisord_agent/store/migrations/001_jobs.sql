CREATE TABLE store (
    id TEXT NOT NULL
);
INSERT INTO store VALUES (lower(hex(randomblob(8))));

-- `record` is the job as clients see it, in JSON. The other columns are for finding it.
CREATE TABLE jobs (
    number     INTEGER PRIMARY KEY,   -- the order of acceptance
    id         TEXT NOT NULL UNIQUE,
    owner      TEXT NOT NULL,
    name       TEXT,
    state      TEXT NOT NULL,
    work       BLOB NOT NULL,         -- digest of the command and the real directory
    boot_id    TEXT,                  -- the boot in which it was released
    unread_seq INTEGER,               -- the seq of its ending, until the owner acknowledges it
    record     TEXT NOT NULL
);
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_by_name ON jobs (owner, name, number) WHERE name IS NOT NULL;
CREATE INDEX jobs_unfinished ON jobs (state, work) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_unread ON jobs (owner, unread_seq) WHERE unread_seq IS NOT NULL;

-- The primary key is the promise of at most once. A row with no job is a seal.
CREATE TABLE keys (
    owner       TEXT NOT NULL,
    key         TEXT NOT NULL,
    job_id      TEXT,
    fingerprint BLOB,                 -- digest of the command and the directory as submitted
    token       TEXT,                 -- tells a resent submission from a second one
    created_at  TEXT NOT NULL,
    PRIMARY KEY (owner, key)
) WITHOUT ROWID;

-- What a queued job needs in order to start. The ticket holds secrets, so a row goes at release.
CREATE TABLE queue (
    position INTEGER PRIMARY KEY,
    job_id   TEXT NOT NULL UNIQUE,
    script   BLOB NOT NULL,
    ticket   BLOB NOT NULL
);

CREATE TABLE events (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    type   TEXT NOT NULL,
    at     TEXT NOT NULL,
    record TEXT NOT NULL              -- the job at that moment
);

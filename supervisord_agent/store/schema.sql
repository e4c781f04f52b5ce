-- Today's format, from which a new database is made. A test checks that `migrations/` leads to it.
--
-- A job as clients see it is `submissions.asked` with `jobs.progress` laid over it. Both are JSON,
-- and leave out the fields that have their default.

CREATE TABLE store (
    id          TEXT NOT NULL,
    cleaned_seq INTEGER NOT NULL DEFAULT 0,  -- events up to this one were removed
    -- The last daemon's setting, for `idle` with no daemon, whose user may have other settings.
    idle_grace  REAL NOT NULL DEFAULT 60
);
INSERT INTO store (id) VALUES (lower(hex(randomblob(8))));

-- What was asked under each key. The unique pair is the promise of at most once. A row with no job
-- is a seal, and one with a job but no `asked` found its service already running.
CREATE TABLE submissions (
    number      INTEGER PRIMARY KEY,
    owner       TEXT NOT NULL,
    key         TEXT NOT NULL,
    job_id      TEXT,
    fingerprint BLOB,                 -- digest of the command and the directory as submitted
    token       TEXT,                 -- tells a resent submission from a second one
    created_at  TEXT NOT NULL,
    asked       TEXT,                 -- the job's fields that never change
    options     TEXT,                 -- the options that the job's fields do not show as they were
    target      TEXT,                 -- the variables that say which work it is; null before format 4
    -- For a restart. They can be secrets, so clean-up makes the values null and keeps the names.
    extra_env   TEXT,
    UNIQUE (owner, key)
);
CREATE INDEX submissions_of_nothing_new ON submissions (job_id) WHERE asked IS NULL;

-- What changes, and what a job is found by.
CREATE TABLE jobs (
    number        INTEGER PRIMARY KEY,  -- its submission's, and so the order of acceptance
    id            TEXT NOT NULL UNIQUE,
    owner         TEXT NOT NULL,
    name          TEXT,
    queue         TEXT NOT NULL,        -- the queue whose slot it takes, or '' for a service
    work          BLOB NOT NULL,        -- digest of the command and the real directory
    first_id      TEXT,                 -- after a restart, the start of its chain of `previous_id`s
    state         TEXT NOT NULL,
    progress      TEXT NOT NULL,
    boot_id       TEXT,                 -- while it runs, the boot in which it started
    unread_seq    INTEGER,              -- its end or crash loop, until the owner acknowledges that
    -- Whether the inbox last showed it as a crash loop. An acknowledgement is then meant for that,
    -- and must not take a result that has come since.
    warning_shown INTEGER NOT NULL DEFAULT 0,
    finished_at   TEXT,
    finished_seq  INTEGER,
    disk          INTEGER,              -- about what its files take; null once they are removed
    measured      INTEGER               -- false while `disk` may be far off
);
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_unfinished ON jobs (state, queue, work) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_unread ON jobs (owner, unread_seq) WHERE unread_seq IS NOT NULL;
CREATE INDEX jobs_finished ON jobs (finished_at, id, disk) WHERE finished_at IS NOT NULL;
-- A plain job that starts at once and succeeds is never in any of these.
CREATE INDEX jobs_unmeasured ON jobs (finished_at, id) WHERE NOT measured;
CREATE INDEX jobs_queued_by_work ON jobs (work) WHERE state = 'queued';
CREATE INDEX jobs_by_first ON jobs (first_id) WHERE first_id IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name, owner, number) WHERE name IS NOT NULL;
CREATE INDEX jobs_by_queue ON jobs (queue) WHERE queue != 'default';
CREATE INDEX jobs_unsuccessful ON jobs (state) WHERE state NOT IN ('queued', 'running', 'succeeded');

CREATE TABLE labels (
    key    TEXT NOT NULL,
    value  TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (key, value, number)
) WITHOUT ROWID;
CREATE TRIGGER labels_go_with_their_job AFTER DELETE ON submissions BEGIN
    DELETE FROM labels WHERE (key, value, number) IN
        (SELECT key, value, old.number FROM json_each(old.asked, '$.labels'));
END;

CREATE TABLE events (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    type     TEXT NOT NULL,
    at       TEXT NOT NULL,
    progress TEXT NOT NULL,  -- at that moment. The whole job, if `job_id` leads to none
    job_id   TEXT
);

-- What a job needs in order to start. It holds secrets, so a row is there only while its job is
-- queued, may be retried, or is the newest service of its name.
CREATE TABLE launch_specs (
    job_id      TEXT PRIMARY KEY,
    script      BLOB NOT NULL,
    launch_spec BLOB NOT NULL
);

-- The queued jobs.
CREATE TABLE waiting (
    position INTEGER PRIMARY KEY,
    job_id   TEXT NOT NULL UNIQUE,
    queue    TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at   TEXT NOT NULL,           -- '' if it has no delay, or the dispatcher has seen that end
    blockers INTEGER NOT NULL         -- how many other jobs it still waits for
);
CREATE INDEX waiting_in_order ON waiting (queue, priority DESC, position)
WHERE blockers = 0 AND due_at = '';
CREATE INDEX waiting_by_time ON waiting (due_at) WHERE due_at > '';

-- One job's wait for another. A row goes when the wait ends.
CREATE TABLE dependencies (
    after_id TEXT NOT NULL,
    job_id   TEXT NOT NULL,
    PRIMARY KEY (after_id, job_id)
) WITHOUT ROWID;

CREATE TABLE paused (
    queue TEXT PRIMARY KEY
) WITHOUT ROWID;

-- Slots that were set while the daemon ran. They take the place of those in the settings.
CREATE TABLE queue_slots (
    queue TEXT PRIMARY KEY,
    slots INTEGER NOT NULL CHECK (slots > 0)
);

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
CREATE INDEX schedules_by_time ON schedules (next_due);

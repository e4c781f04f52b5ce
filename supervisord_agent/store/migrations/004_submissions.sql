-- Each job's record is split into what was asked and its progress. schema.sql explains the columns.
DROP TRIGGER labels_go_with_their_job;
ALTER TABLE jobs RENAME TO old_jobs;

CREATE TABLE submissions (
    number      INTEGER PRIMARY KEY,
    owner       TEXT NOT NULL,
    key         TEXT NOT NULL,
    job_id      TEXT,
    fingerprint BLOB,
    token       TEXT,
    created_at  TEXT NOT NULL,
    asked       TEXT,
    options     TEXT,
    target      TEXT,
    extra_env   TEXT,
    UNIQUE (owner, key)
);
-- Several keys can have found one service. The oldest started it.
CREATE TEMP TABLE first_keys (job_id TEXT PRIMARY KEY, key TEXT, created_at TEXT);
INSERT INTO first_keys
SELECT job_id, key, min(created_at) FROM keys WHERE job_id IS NOT NULL GROUP BY job_id;
INSERT INTO submissions
SELECT
    number, old_jobs.owner, coalesce(keys.key, id), id, fingerprint, token,
    coalesce(keys.created_at, ''),
    json_remove(
        record, '$.state', '$.exit_code', '$.signal', '$.reason', '$.pid', '$.leftover_pids',
        '$.priority', '$.quick_exits', '$.crashes', '$.crashing_since', '$.waiting_for', '$.due_at',
        '$.started_at', '$.finished_at', '$.duration', '$.cpu_seconds', '$.max_rss',
        '$.output_bytes', '$.dropped_bytes', '$.ready', '$.paused', '$.needs_input', '$.prompt',
        '$.prompts', '$.attempt', '$.artifacts', '$.artifacts_partial', '$.usage', '$.leftovers',
        '$.failed_stages', '$.tail'
    ),
    json_remove(coalesce(spec, '{}'), '$.priority'), NULL, extra_env
FROM old_jobs LEFT JOIN first_keys ON first_keys.job_id = id
LEFT JOIN keys ON keys.owner = old_jobs.owner AND keys.key = first_keys.key
ORDER BY number;
INSERT OR IGNORE INTO submissions (owner, key, job_id, fingerprint, token, created_at)
SELECT owner, key, job_id, fingerprint, token, created_at FROM keys;
DROP TABLE first_keys;
DROP TABLE keys;
CREATE INDEX submissions_of_nothing_new ON submissions (job_id) WHERE asked IS NULL;

CREATE TABLE jobs (
    number        INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    owner         TEXT NOT NULL,
    name          TEXT,
    queue         TEXT NOT NULL,
    work          BLOB NOT NULL,
    first_id      TEXT,
    state         TEXT NOT NULL,
    progress      TEXT NOT NULL,
    boot_id       TEXT,
    unread_seq    INTEGER,
    warning_shown INTEGER NOT NULL DEFAULT 0,
    finished_at   TEXT,
    finished_seq  INTEGER,
    disk          INTEGER,
    measured      INTEGER
);
CREATE INDEX endings_by_job ON endings (job_id);
INSERT INTO jobs
SELECT
    number, id, owner, name, queue, work, first_id, state,
    json_remove(
        record, '$.id', '$.key', '$.owner', '$.name', '$.labels', '$.command', '$.cwd', '$.kind',
        '$.timeout', '$.stderr', '$.stdin', '$.pty', '$.sandbox', '$.workspace', '$.writable',
        '$.queue', '$.after', '$.after_any', '$.retries', '$.restart', '$.ready_when', '$.schedule',
        '$.previous_id', '$.created_at', '$.dir'
    ),
    boot_id, unread_seq, 0, finished_at, seq, disk, measured
FROM old_jobs LEFT JOIN endings ON job_id = id ORDER BY number;
DROP TABLE old_jobs;
DROP TABLE endings;
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_unfinished ON jobs (state, queue, work) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_unread ON jobs (owner, unread_seq) WHERE unread_seq IS NOT NULL;
CREATE INDEX jobs_finished ON jobs (finished_at, id, disk) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_unmeasured ON jobs (finished_at, id) WHERE NOT measured;
CREATE INDEX jobs_queued_by_work ON jobs (work) WHERE state = 'queued';
CREATE INDEX jobs_by_first ON jobs (first_id) WHERE first_id IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name, owner, number) WHERE name IS NOT NULL;
CREATE INDEX jobs_by_queue ON jobs (queue) WHERE queue != 'default';
CREATE INDEX jobs_unsuccessful ON jobs (state) WHERE state NOT IN ('queued', 'running', 'succeeded');
CREATE TRIGGER labels_go_with_their_job AFTER DELETE ON submissions BEGIN
    DELETE FROM labels WHERE (key, value, number) IN
        (SELECT key, value, old.number FROM json_each(old.asked, '$.labels'));
END;

-- An older event keeps the whole job, so that a long log need not be copied.
ALTER TABLE events RENAME COLUMN record TO progress;
ALTER TABLE events ADD COLUMN job_id TEXT;

CREATE TABLE launch_specs (
    job_id      TEXT PRIMARY KEY,
    script      BLOB NOT NULL,
    launch_spec BLOB NOT NULL
);
INSERT INTO launch_specs SELECT job_id, script, ticket FROM tickets;
DROP TABLE tickets;

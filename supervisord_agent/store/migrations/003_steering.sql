-- Slots that were set while the daemon ran. They take the place of those in the settings.
CREATE TABLE queue_slots (
    queue TEXT PRIMARY KEY,
    slots INTEGER NOT NULL CHECK (slots > 0)
);

-- The variables that were given as `extra_env`, in JSON, for a restart. They can be secrets, so
-- clean-up makes the values null. The names stay, so that a restart knows what it lacks.
ALTER TABLE jobs ADD COLUMN extra_env TEXT;

-- For a job that a restart made: the job at the start of its chain of `previous_id`s.
ALTER TABLE jobs ADD COLUMN first_id TEXT;
CREATE INDEX jobs_by_first ON jobs (first_id) WHERE first_id IS NOT NULL;
CREATE TEMP TABLE chains (id TEXT PRIMARY KEY, first_id TEXT NOT NULL);
WITH RECURSIVE
    links(id, previous_id) AS (
        SELECT id, json_extract(record, '$.previous_id') AS previous_id FROM jobs
        WHERE previous_id IS NOT NULL
    ),
    chain(id, first_id) AS (
        SELECT id, previous_id FROM links WHERE previous_id NOT IN (SELECT id FROM links)
        UNION ALL SELECT links.id, first_id FROM chain JOIN links ON previous_id = chain.id
    )
INSERT INTO chains SELECT id, first_id FROM chain;
UPDATE jobs SET first_id = (SELECT first_id FROM chains WHERE chains.id = jobs.id)
WHERE id IN (SELECT id FROM chains);
DROP TABLE chains;

-- The dispatcher clears `due_at` once it has passed, so that delayed jobs cost nothing until then.
DROP INDEX waiting_in_order;
CREATE INDEX waiting_in_order ON waiting (queue, priority DESC, position)
WHERE blockers = 0 AND due_at = '';

-- For `unique`. A job that starts at once is never in it.
CREATE INDEX jobs_queued_by_work ON jobs (work) WHERE state = 'queued';

CREATE INDEX schedules_by_time ON schedules (next_due);

-- For the filters of `list`. A plain job that succeeds is in none of these.
DROP INDEX jobs_by_name;
CREATE INDEX jobs_by_name ON jobs (name, owner, number) WHERE name IS NOT NULL;
CREATE INDEX jobs_by_queue ON jobs (queue) WHERE queue != 'default';
CREATE INDEX jobs_unsuccessful ON jobs (state) WHERE state NOT IN ('queued', 'running', 'succeeded');

CREATE TABLE labels (
    key    TEXT NOT NULL,
    value  TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (key, value, number)
) WITHOUT ROWID;
INSERT INTO labels SELECT key, value, number FROM jobs, json_each(record, '$.labels');
CREATE TRIGGER labels_go_with_their_job AFTER DELETE ON jobs BEGIN
    DELETE FROM labels WHERE (key, value, number) IN
        (SELECT key, value, old.number FROM json_each(old.record, '$.labels'));
END;

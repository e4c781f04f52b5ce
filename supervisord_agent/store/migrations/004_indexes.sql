-- The dispatcher clears `due_at` once it has passed, so that delayed jobs cost nothing until then.
DROP INDEX waiting_in_order;
CREATE INDEX waiting_in_order ON waiting (queue, priority DESC, position)
WHERE blockers = 0 AND due_at = '';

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

-- Slots that were set while the daemon ran. They take the place of those in the settings.
CREATE TABLE queue_slots (
    queue TEXT PRIMARY KEY,
    slots INTEGER NOT NULL CHECK (slots > 0)
);

-- A BLOB is JSON after its CRC-32. No number is used twice, so a run can name a part of the log by two.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS exchanges (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    stored_s REAL NOT NULL,
    time_s REAL NOT NULL,
    user TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS exchanges_by_age ON exchanges (stored_s);

CREATE TABLE IF NOT EXISTS feedback (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    exchange INTEGER NOT NULL REFERENCES exchanges ON DELETE CASCADE,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS feedback_by_exchange ON feedback (exchange);

PRAGMA user_version = 1;
COMMIT;

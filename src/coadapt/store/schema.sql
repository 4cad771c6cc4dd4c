-- Candidates, episodes and scores are shared by the runs of a project; all else belongs to one run.
-- A BLOB is JSON after its CRC-32, unless it says otherwise.
BEGIN;

CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    opened INTEGER NOT NULL,  -- The run opened last has the highest.
    header BLOB NOT NULL,
    progress BLOB NOT NULL,
    result BLOB
);

CREATE TABLE candidates (
    id TEXT PRIMARY KEY,
    body BLOB NOT NULL  -- Its harness and weights as the names of blobs, and its decoding.
) WITHOUT ROWID;

CREATE TABLE episodes (
    id TEXT PRIMARY KEY,
    body BLOB NOT NULL  -- Compressed JSON: see episodes.py. Up to format 2 it held the score.
);

-- Test tasks arrive here only once the kernel has unsealed them.
CREATE TABLE tasks (
    run INTEGER NOT NULL REFERENCES runs,
    id TEXT NOT NULL,
    split TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (run, id)
);

-- The episodes that a run has used, with enough of each to chart it without reading its body.
CREATE TABLE trials (
    run INTEGER NOT NULL REFERENCES runs,
    episode TEXT NOT NULL REFERENCES episodes,
    candidate TEXT NOT NULL,
    task TEXT NOT NULL,
    split TEXT NOT NULL,
    round INTEGER NOT NULL,
    guided INTEGER NOT NULL,
    value REAL,
    violations INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    UNIQUE (run, episode)
);
CREATE INDEX trials_by_candidate ON trials (run, split, candidate);

CREATE TABLE history (
    run INTEGER NOT NULL REFERENCES runs,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (run, id)
);
CREATE INDEX history_by_kind ON history (run, kind);

-- Results that a resumed run must not work out again: readings of the clock, and updates of the weights.
CREATE TABLE journal (
    run INTEGER NOT NULL REFERENCES runs,
    key TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (run, key)
);

PRAGMA user_version = 2;  -- `raise_format` adds the tables of scores and evaluations.
COMMIT;

-- Times are Unix milliseconds. Large columns come last, so that reading the others skips them.

CREATE TABLE meta (
    secret BLOB NOT NULL,
    -- Every batch up to this one is listed in an extent.
    indexed_through INTEGER NOT NULL,
    -- The journal's oldest epoch that is not in `batches`. It begins at random, so that no event can pass for a record.
    epoch INTEGER NOT NULL
) STRICT;
INSERT INTO meta VALUES (randomblob(32), 0, random());

CREATE TABLE settings (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT, WITHOUT ROWID;

-- Word of runs that have ended, until it has been delivered.
CREATE TABLE notices (
    id TEXT NOT NULL UNIQUE,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE threads (
    no INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    name TEXT,
    agent TEXT,
    user TEXT,
    project TEXT,
    status TEXT NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    UNIQUE (tenant, thread_id)
) STRICT;
CREATE INDEX threads_by_time ON threads (tenant, updated_at);
CREATE INDEX threads_by_status ON threads (tenant, status, updated_at);
CREATE INDEX threads_by_agent ON threads (tenant, agent, updated_at) WHERE agent IS NOT NULL;
CREATE INDEX threads_by_user ON threads (tenant, user, updated_at) WHERE user IS NOT NULL;
CREATE INDEX threads_by_project ON threads (tenant, project, updated_at) WHERE project IS NOT NULL;
CREATE INDEX threads_by_archived ON threads (tenant, updated_at) WHERE archived;

CREATE TABLE transcripts (
    thread INTEGER PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE answers (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    interrupt_id TEXT NOT NULL,
    PRIMARY KEY (thread, interrupt_id)
) STRICT, WITHOUT ROWID;

-- `last_seq`, `next_offset` and `bytes` are as of the run's newest extent.
CREATE TABLE runs (
    -- Never reused: a deleted run's batches stay for a while.
    no INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE,
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    agent TEXT,
    user TEXT,
    project TEXT,
    status TEXT NOT NULL,
    last_seq INTEGER NOT NULL DEFAULT 0,
    next_offset INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL,
    finding_count INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    calls_back INTEGER NOT NULL,
    fingerprint INTEGER,
    last_request INTEGER,
    created_at INTEGER NOT NULL,
    ended_at INTEGER,
    skipped INTEGER NOT NULL DEFAULT 0,
    usage TEXT NOT NULL DEFAULT '[]',
    error TEXT NOT NULL DEFAULT 'null'
) STRICT;
CREATE INDEX runs_by_thread ON runs (thread, created_at);
CREATE INDEX runs_by_run_id ON runs (thread, run_id);
CREATE INDEX runs_by_time ON runs (tenant, created_at);
CREATE INDEX runs_by_status ON runs (tenant, status, created_at);
CREATE INDEX runs_by_agent ON runs (tenant, agent, created_at) WHERE agent IS NOT NULL;
CREATE INDEX runs_by_user ON runs (tenant, user, created_at) WHERE user IS NOT NULL;
CREATE INDEX runs_by_project ON runs (tenant, project, created_at) WHERE project IS NOT NULL;
CREATE INDEX runs_open ON runs (no) WHERE ended_at IS NULL;

CREATE TABLE attachments (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (run, kind)
) STRICT;

CREATE TABLE findings (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    json TEXT NOT NULL
) STRICT;
CREATE INDEX findings_by_run ON findings (run);

-- The log of all runs, in commit order. It has no index, so an append touches only its last pages.
CREATE TABLE batches (
    no INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    at INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    -- SSE frames, exactly as viewers get them. If it is shorter than `bytes`, it is an LZ4 block of them.
    frames BLOB NOT NULL
) STRICT;

-- Where a run's batches are, written once for many of them.
CREATE TABLE extents (
    run INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    last_batch INTEGER NOT NULL,
    -- For each batch, its `last_seq` and its `no`, as little-endian 64-bit integers.
    entries BLOB NOT NULL,
    UNIQUE (run, last_seq, last_batch)
) STRICT;

-- Runs whose extents and batches are still to be removed, a few at a time.
CREATE TABLE deleted_runs (run INTEGER PRIMARY KEY) STRICT;

CREATE TABLE totals (
    tenant TEXT PRIMARY KEY,
    threads INTEGER NOT NULL,
    runs INTEGER NOT NULL DEFAULT 0,
    events INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

CREATE TRIGGER thread_added AFTER INSERT ON threads BEGIN
    INSERT INTO totals (tenant, threads) VALUES (new.tenant, 1)
    ON CONFLICT DO UPDATE SET threads = threads + 1;
END;

CREATE TRIGGER thread_removed AFTER DELETE ON threads BEGIN
    UPDATE totals SET threads = threads - 1 WHERE tenant = old.tenant;
    DELETE FROM totals WHERE tenant = old.tenant AND threads = 0;
END;

CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
    UPDATE totals SET runs = runs + 1, bytes = bytes + new.bytes WHERE tenant = new.tenant;
END;

CREATE TRIGGER run_grown AFTER UPDATE OF last_seq, bytes, input_tokens, output_tokens ON runs BEGIN
    UPDATE totals SET
        events = events + new.last_seq - old.last_seq,
        bytes = bytes + new.bytes - old.bytes,
        input_tokens = input_tokens + new.input_tokens - old.input_tokens,
        output_tokens = output_tokens + new.output_tokens - old.output_tokens
    WHERE tenant = new.tenant;
END;

CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
    INSERT INTO deleted_runs VALUES (old.no);
    UPDATE totals SET
        runs = runs - 1,
        events = events - old.last_seq,
        bytes = bytes - old.bytes,
        input_tokens = input_tokens - old.input_tokens,
        output_tokens = output_tokens - old.output_tokens
    WHERE tenant = old.tenant;
END;

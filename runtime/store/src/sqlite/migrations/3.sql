-- The title is taken from the first message, and stands in for a name. `head` and `state_node` are
-- nodes, or 0. `last_closed_run` and `switched_after` are numbers of runs. `bytes` is the size of the
-- thread's nodes, path states and pieces.
ALTER TABLE threads ADD COLUMN title TEXT;
ALTER TABLE threads ADD COLUMN head INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN state_node INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN last_closed_run INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN switches INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN switched_after INTEGER NOT NULL DEFAULT 0;
ALTER TABLE threads ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE threads SET last_closed_run = (SELECT coalesce(max(no), 0) FROM runs WHERE thread = threads.no AND ended_at IS NOT NULL);

CREATE TRIGGER thread_grown AFTER UPDATE OF bytes ON threads BEGIN
    UPDATE totals SET bytes = bytes + new.bytes - old.bytes WHERE tenant = new.tenant;
END;

CREATE TRIGGER tree_removed BEFORE DELETE ON threads BEGIN
    UPDATE totals SET bytes = bytes - old.bytes WHERE tenant = old.tenant;
    DELETE FROM words WHERE rowid BETWEEN old.no << 32 AND (old.no << 32) + 0xffffffff;
END;

-- A thread's messages. Here, in `path_states`, in `attachments` and in `batches`, JSON may be packed,
-- and then refers to the thread's `pieces`.
CREATE TABLE nodes (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    node INTEGER NOT NULL,
    parent INTEGER NOT NULL,
    digest INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (thread, node)
) STRICT, WITHOUT ROWID;
CREATE INDEX nodes_by_parent ON nodes (thread, parent);

CREATE TABLE path_states (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    node INTEGER NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (thread, node)
) STRICT, WITHOUT ROWID;

CREATE TABLE pieces (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    id BLOB NOT NULL,
    bytes INTEGER NOT NULL,
    -- If this is shorter than `bytes`, it is an LZ4 block.
    text BLOB NOT NULL,
    UNIQUE (thread, id)
) STRICT;

CREATE TABLE thread_metadata (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (thread, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX threads_by_metadata ON thread_metadata (key, value);

-- Digests of the message ids of threads that were deleted by request, kept for a day.
CREATE TABLE tombstones (
    digest INTEGER NOT NULL,
    at INTEGER NOT NULL,
    message_digests BLOB NOT NULL
) STRICT;
CREATE INDEX tombstones_by_digest ON tombstones (digest);
CREATE INDEX tombstones_by_time ON tombstones (at);

-- The search index. The upper half of a rowid is the thread's number. The lower half is 0 for the
-- thread's own labels, and otherwise counts its rows.
CREATE VIRTUAL TABLE words USING fts5(terms, node UNINDEXED, tokenize = 'ascii', detail = none, columnsize = 0);
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);

-- What the index lacks. The node 0 is the thread's labels. `version` changes with each new write.
CREATE TABLE unindexed (
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    node INTEGER NOT NULL,
    version INTEGER NOT NULL,
    PRIMARY KEY (thread, node)
) STRICT, WITHOUT ROWID;
INSERT INTO unindexed SELECT no, 0, 0 FROM threads;

CREATE TRIGGER label_added AFTER INSERT ON threads BEGIN
    INSERT INTO unindexed VALUES (new.no, 0, random());
END;

CREATE TRIGGER label_changed AFTER UPDATE OF name ON threads BEGIN
    REPLACE INTO unindexed VALUES (new.no, 0, random());
END;

-- What replaces the batches and extents of a closed run, from its first event on.
CREATE TABLE segments (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    last_seq INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (run, last_seq)
) STRICT;

-- Closed runs whose events after a sequence number have yet to be compacted.
CREATE TABLE uncompacted (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    after INTEGER NOT NULL
) STRICT;
INSERT INTO uncompacted SELECT no, 0 FROM runs WHERE ended_at IS NOT NULL;

CREATE TRIGGER run_closed AFTER UPDATE OF ended_at ON runs BEGIN
    INSERT INTO uncompacted VALUES (new.no, 0);
END;

-- The threads that have no tree yet, and whose messages are still in `transcripts`.
CREATE TABLE unconverted (thread INTEGER PRIMARY KEY REFERENCES threads ON DELETE CASCADE) STRICT;
INSERT INTO unconverted SELECT no FROM threads;

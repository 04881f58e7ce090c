-- Nodes of earlier versions know nothing of trees, so they must not write again. Their leases are
-- ended first, which waits for their commits. Their next commit then fails for good, with this reason.
SELECT expel(id, NULL) FROM nodes;
ALTER FUNCTION begin_commit RENAME TO fence;
CREATE FUNCTION begin_commit(own bigint, number bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'a newer runbus has upgraded this database; replace this node';
END $$;

-- The title is taken from the first message, and stands in for a name. `head` and `state_node` are
-- nodes of `messages`, or 0. `last_closed_run` and `switched_after` are numbers of runs. `bytes` is
-- the size of the thread's messages, path states and pieces.
ALTER TABLE threads
    ADD title text,
    ADD head bigint NOT NULL DEFAULT 0,
    ADD state_node bigint NOT NULL DEFAULT 0,
    ADD last_closed_run bigint NOT NULL DEFAULT 0,
    ADD switches bigint NOT NULL DEFAULT 0,
    ADD switched_after bigint NOT NULL DEFAULT 0,
    ADD bytes bigint NOT NULL DEFAULT 0;
UPDATE threads SET last_closed_run = (SELECT coalesce(max(no), 0) FROM runs WHERE thread = threads.no AND ended_at IS NOT NULL);

CREATE FUNCTION count_tree() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM add_totals((old.tenant, this_node(), 0, 0, 0, coalesce(new.bytes, 0) - old.bytes, 0, 0)::totals);
    RETURN NULL;
END $$;
CREATE TRIGGER tree_counted AFTER UPDATE OF bytes OR DELETE ON threads FOR EACH ROW EXECUTE FUNCTION count_tree();

-- The nodes of each thread's tree. Here, in `path_states`, in `attachments` and in `batches`, JSON may
-- be packed, and then refers to the thread's `pieces`.
CREATE TABLE messages (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    node bigint NOT NULL,
    parent bigint NOT NULL,
    digest bigint NOT NULL,
    message_id text NOT NULL,
    json bytea NOT NULL,
    PRIMARY KEY (thread, node)
);
CREATE INDEX ON messages (thread, parent);

CREATE TABLE path_states (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    node bigint NOT NULL,
    json bytea COMPRESSION lz4 NOT NULL,
    PRIMARY KEY (thread, node)
);

CREATE TABLE pieces (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    id bytea NOT NULL,
    bytes bigint NOT NULL,
    -- If this is shorter than `bytes`, it is an LZ4 block.
    text bytea NOT NULL,
    PRIMARY KEY (thread, id)
);
ALTER TABLE pieces ALTER text SET STORAGE EXTERNAL, ALTER text SET STATISTICS 0;

CREATE TABLE thread_metadata (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    key text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (thread, key)
);
CREATE INDEX ON thread_metadata (key, value);

DROP VIEW thread_records;
CREATE VIEW thread_records AS SELECT
    threads.*,
    (SELECT agent_thread_id FROM agent_thread_ids WHERE thread = no) AS agent_thread_id,
    ARRAY(SELECT key FROM thread_metadata WHERE thread = no ORDER BY key) AS metadata_keys,
    ARRAY(SELECT value FROM thread_metadata WHERE thread = no ORDER BY key) AS metadata_values
FROM threads;

-- Digests of the message ids of threads that were deleted by request, kept for a day.
CREATE TABLE tombstones (digest bigint NOT NULL, at bigint NOT NULL, message_digests bytea NOT NULL);
CREATE INDEX ON tombstones (digest);
CREATE INDEX ON tombstones (at);

-- The search index. The node 0 is the thread's own labels.
CREATE TABLE words (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    node bigint NOT NULL,
    terms tsvector NOT NULL
);
CREATE INDEX ON words (thread);
CREATE INDEX ON words USING gin (terms) WITH (gin_pending_list_limit = 256);

-- The newest rows below a thread that match. A GIN index gives its rows in no order, so a common word
-- would cost as much as it has rows. Such a word is found among the next few rows instead.
CREATE FUNCTION postings(query tsquery, below bigint, most bigint) RETURNS TABLE (thread bigint, node bigint)
LANGUAGE plpgsql STABLE SET enable_bitmapscan = on AS $$ BEGIN
    RETURN QUERY
        SELECT near.thread, near.node FROM (SELECT * FROM words WHERE words.thread < below ORDER BY words.thread DESC LIMIT 512) AS near
        WHERE terms @@ query ORDER BY near.thread DESC LIMIT most;
    IF NOT FOUND THEN
        RETURN QUERY
            WITH matches AS MATERIALIZED (SELECT words.thread, words.node FROM words WHERE terms @@ query)
            SELECT * FROM matches WHERE matches.thread < below ORDER BY matches.thread DESC LIMIT most;
    END IF;
END $$;

-- What the index lacks. `version` changes with each new write.
CREATE SEQUENCE index_versions;
CREATE TABLE unindexed (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    node bigint NOT NULL,
    version bigint NOT NULL DEFAULT nextval('index_versions'),
    PRIMARY KEY (thread, node)
);
INSERT INTO unindexed SELECT no, 0 FROM threads;

CREATE FUNCTION index_label() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO unindexed VALUES (new.no, 0) ON CONFLICT (thread, node) DO UPDATE SET version = excluded.version;
    RETURN NULL;
END $$;
CREATE TRIGGER labelled AFTER INSERT OR UPDATE OF name ON threads FOR EACH ROW EXECUTE FUNCTION index_label();

-- Adds terms to the index, unless another node is doing that or the message has changed again.
CREATE FUNCTION add_words(of_thread bigint, of_node bigint, of_version bigint, new_terms text[], is_whole boolean)
RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM threads WHERE no = of_thread FOR KEY SHARE SKIP LOCKED;
    IF FOUND THEN
        PERFORM FROM unindexed WHERE thread = of_thread AND node = of_node AND version = of_version FOR UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF is_whole THEN
        DELETE FROM unindexed WHERE thread = of_thread AND node = of_node;
    END IF;
    IF of_node = 0 THEN
        DELETE FROM words WHERE thread = of_thread AND node = 0;
    END IF;
    INSERT INTO words SELECT of_thread, of_node, array_to_tsvector(new_terms) WHERE cardinality(new_terms) > 0;
END $$;

-- What replaces the batches of a closed run, from its first event on.
CREATE TABLE segments (
    run uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    last_seq bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (run, last_seq)
);
ALTER TABLE segments ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0;

-- Closed runs whose events after a sequence number have yet to be compacted.
CREATE TABLE uncompacted (run uuid PRIMARY KEY REFERENCES runs ON DELETE CASCADE, after bigint NOT NULL);
INSERT INTO uncompacted SELECT id, 0 FROM runs WHERE ended_at IS NOT NULL;

CREATE FUNCTION note_closed_run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO uncompacted VALUES (new.id, 0);
    RETURN NULL;
END $$;
CREATE TRIGGER closed AFTER INSERT OR UPDATE OF ended_at ON runs
FOR EACH ROW WHEN (new.ended_at IS NOT NULL) EXECUTE FUNCTION note_closed_run();

-- Replaces a run's next batches with a segment, unless another node is doing that or has done it.
CREATE FUNCTION compact(of_run uuid, found_after bigint, through bigint, segment bytea, is_last boolean)
RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM runs WHERE id = of_run FOR KEY SHARE SKIP LOCKED;
    IF FOUND THEN
        PERFORM FROM uncompacted WHERE run = of_run AND after = found_after FOR UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF segment IS NOT NULL THEN
        INSERT INTO segments VALUES (of_run, through, segment);
        DELETE FROM batches WHERE run = of_run AND last_seq > found_after AND last_seq <= through;
    END IF;
    IF is_last THEN
        DELETE FROM uncompacted WHERE run = of_run;
    ELSE
        UPDATE uncompacted SET after = through WHERE run = of_run;
    END IF;
END $$;

-- The threads that have no tree yet, and whose messages are still in `transcripts`.
CREATE TABLE unconverted (thread bigint PRIMARY KEY REFERENCES threads ON DELETE CASCADE);
INSERT INTO unconverted SELECT no FROM threads;

-- Nodes of earlier versions must not write again. Their leases are ended, and they cannot take new
-- ones, since they have no key.
SELECT expel(id, NULL) FROM nodes;
ALTER TABLE nodes
    -- What other nodes seal secrets to. The private key is only in the node's memory.
    ADD public_key bytea NOT NULL,
    -- Whether it is shutting down, and starts no more runs.
    ADD is_draining boolean NOT NULL DEFAULT false,
    -- Whether it reads `announcements`, because no notification can reach it through a pooler.
    ADD is_polling boolean NOT NULL DEFAULT false;

-- A table that is in a publication refuses updates and deletions unless it has a primary key. Keys of
-- settings and ids of interrupts can be too long for one.
ALTER TABLE version ADD PRIMARY KEY (number);
ALTER TABLE meta ADD is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row);
ALTER TABLE settings ADD serial bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
ALTER TABLE answers ADD serial bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
DROP INDEX tombstones_digest_idx, words_thread_idx;
ALTER TABLE tombstones ADD serial bigint GENERATED ALWAYS AS IDENTITY, ADD PRIMARY KEY (digest, serial);
ALTER TABLE words ADD serial bigint GENERATED ALWAYS AS IDENTITY, ADD PRIMARY KEY (thread, serial);

-- A sequence that belongs to an unlogged table is unlogged too, and a promoted standby cannot use it.
ALTER TABLE letters ALTER id DROP IDENTITY;
TRUNCATE letters;
CREATE SEQUENCE letter_ids;
ALTER TABLE letters ALTER id SET DEFAULT nextval('letter_ids');

-- Each node's latest wakeups, for the nodes that poll. A node numbers its own, so a reader keeps a
-- position for each node, sees any gap, and never passes rows that have been deleted.
CREATE UNLOGGED TABLE announcements (
    node bigint NOT NULL,
    number bigint NOT NULL,
    ids uuid[] NOT NULL,
    PRIMARY KEY (node, number)
);

-- Makes this transaction's commit wait for the disk, and for a synchronous standby if there is one.
CREATE FUNCTION commit_durably() RETURNS text LANGUAGE sql
RETURN set_config('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);

-- The first statement of every commit.
CREATE OR REPLACE FUNCTION fence(own bigint, number bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held bigint;
    -- An assignment costs far less than a `PERFORM`.
    ignored text;
BEGIN
    ignored := set_config('runbus.node', own::text, true);
    ignored := commit_durably();
    UPDATE commits SET count = number WHERE node = own AND count = number - 1;
    IF FOUND THEN
        RETURN;
    END IF;
    SELECT count INTO held FROM commits WHERE node = own;
    IF held IS NULL THEN
        RAISE 'this node has lost its lease' USING ERRCODE = 'RB001';
    ELSIF held = number THEN
        RAISE 'this commit has been made' USING ERRCODE = 'RB002';
    END IF;
    RAISE 'the database has lost commits that it had confirmed' USING ERRCODE = 'RB003';
END $$;

-- Ends a node's lease: if it still stands at `last_beat`, or with NULL in any case.
CREATE OR REPLACE FUNCTION expel(gone bigint, last_beat bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part totals;
BEGIN
    -- A node that froze within a transaction holds its locks. A pooler's backend bears the node's name
    -- only during one, and is spared if it has just been active, since it may be about to serve
    -- another program.
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity JOIN nodes ON starts_with(application_name, name)
    WHERE id = gone AND beats = last_beat AND usename = current_user AND state <> 'idle'
        AND (state_change IS NULL OR state_change < clock_timestamp() - interval '1 second');
    DELETE FROM nodes WHERE id = gone AND beats = coalesce(last_beat, beats);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM announcements WHERE node NOT IN (SELECT id FROM nodes);
    DELETE FROM slots WHERE node = gone AND NOT EXISTS (SELECT FROM runs WHERE id = slots.run);
    FOR part IN WITH folded AS (DELETE FROM totals WHERE node = gone RETURNING *) SELECT * FROM folded ORDER BY tenant LOOP
        part.node := 0;
        PERFORM add_totals(part);
    END LOOP;
END $$;

-- Names something in this schema that the role may not use as a node does, if there is anything.
CREATE FUNCTION missing_privilege() RETURNS text LANGUAGE sql STABLE RETURN (
    SELECT format('%s on %s', privilege, relname) FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS privilege
    WHERE relnamespace = 'runbus'::text::regnamespace
        AND CASE WHEN relkind = 'r' OR (relkind = 'v' AND privilege = 'SELECT') THEN NOT has_table_privilege(oid, privilege) END
    UNION ALL
    SELECT format('EXECUTE on %s', proname) FROM pg_proc
    WHERE pronamespace = 'runbus'::text::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')
    UNION ALL
    SELECT 'USAGE on ' || name FROM unnest('{index_versions,letter_ids}'::text[]) AS name
    WHERE NOT has_sequence_privilege('runbus.' || name, 'USAGE')
    LIMIT 1
);

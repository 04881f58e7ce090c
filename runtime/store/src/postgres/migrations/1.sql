-- Times are Unix milliseconds. In text, U+0001 escapes itself and U+0000, which PostgreSQL refuses.

CREATE TABLE meta (
    secret bytea NOT NULL,
    -- Counts changes of `settings`, so that a node can tell that its copy is old.
    settings_version bigint NOT NULL DEFAULT 0
);
INSERT INTO meta VALUES (sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())));

CREATE TABLE settings (kind text NOT NULL, key text NOT NULL, value text NOT NULL);
CREATE UNIQUE INDEX ON settings (kind, md5(key));

-- A row is a node's lease. An id is never used again, so a node that was expelled cannot write.
CREATE TABLE nodes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- The `application_name` of its connections.
    name text NOT NULL,
    beats bigint NOT NULL DEFAULT 0,
    -- The agents that it has workers for.
    agents text[] NOT NULL DEFAULT '{}'
);

-- Each commit of a node raises its count. That is the fence, and it tells a retry if it is one too many.
-- A node has one row. The count is in the key so that a commit finds it without passing the row's old
-- versions, which stay for as long as a backup or any other long transaction does.
CREATE TABLE commits (
    node bigint NOT NULL REFERENCES nodes ON DELETE CASCADE,
    count bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (node, count)
) WITH (vacuum_truncate = false);

-- The one node that may start, feed or end runs on a thread. An idle thread has none.
CREATE TABLE homes (
    tenant text NOT NULL,
    thread_id text NOT NULL,
    node bigint NOT NULL REFERENCES nodes ON DELETE CASCADE,
    PRIMARY KEY (tenant, thread_id)
);
CREATE INDEX ON homes (node);

-- What counts toward the run limits: a run from its admission to its terminal event.
CREATE TABLE slots (
    run uuid PRIMARY KEY,
    tenant text NOT NULL,
    thread_id text NOT NULL,
    agent text,
    node bigint NOT NULL
);
CREATE INDEX ON slots (tenant, thread_id);
CREATE INDEX ON slots (agent);

-- Requests between nodes, and their answers. One that is lost makes its sender answer 503.
CREATE UNLOGGED TABLE letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node bigint NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT now(),
    body bytea COMPRESSION lz4 NOT NULL
);
CREATE INDEX ON letters (node, id);

-- Word of runs that have ended, until it has been delivered, and the node that is delivering it.
CREATE TABLE notices (
    id text PRIMARY KEY,
    node bigint REFERENCES nodes ON DELETE SET NULL,
    json text NOT NULL
);
CREATE INDEX ON notices (node);

CREATE TABLE threads (
    no bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    thread_id text NOT NULL,
    name text,
    agent text,
    owner text,
    project text,
    status text NOT NULL,
    archived boolean NOT NULL DEFAULT false,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    UNIQUE (tenant, thread_id)
);
CREATE INDEX ON threads (tenant, updated_at, no);
CREATE INDEX ON threads (tenant, status, updated_at, no);
CREATE INDEX ON threads (tenant, agent, updated_at, no) WHERE agent IS NOT NULL;
CREATE INDEX ON threads (tenant, owner, updated_at, no) WHERE owner IS NOT NULL;
CREATE INDEX ON threads (tenant, project, updated_at, no) WHERE project IS NOT NULL;
CREATE INDEX ON threads (tenant, updated_at, no) WHERE archived;

CREATE TABLE transcripts (
    thread bigint PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    json bytea COMPRESSION lz4 NOT NULL
);

CREATE TABLE answers (
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    interrupt_id text NOT NULL
);
CREATE UNIQUE INDEX ON answers (thread, md5(interrupt_id));

-- Appending events leaves this row alone, so read an open run's position and size from `records`.
CREATE TABLE runs (
    id uuid PRIMARY KEY,
    no bigint GENERATED ALWAYS AS IDENTITY,
    thread bigint NOT NULL REFERENCES threads ON DELETE CASCADE,
    tenant text NOT NULL,
    thread_id text NOT NULL,
    run_id text NOT NULL,
    agent text,
    owner text,
    project text,
    status text NOT NULL,
    last_seq bigint NOT NULL DEFAULT 0,
    next_offset bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL,
    finding_count bigint NOT NULL DEFAULT 0,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    calls_back boolean NOT NULL,
    fingerprint bigint,
    last_request bigint,
    created_at bigint NOT NULL,
    ended_at bigint,
    skipped boolean NOT NULL DEFAULT false,
    usage text NOT NULL DEFAULT '[]',
    error text NOT NULL DEFAULT 'null'
);
CREATE INDEX ON runs (thread, created_at, no);
CREATE INDEX ON runs (thread, run_id, no);
CREATE INDEX ON runs (tenant, created_at, no);
CREATE INDEX ON runs (tenant, status, created_at, no);
CREATE INDEX ON runs (tenant, agent, created_at, no) WHERE agent IS NOT NULL;
CREATE INDEX ON runs (tenant, owner, created_at, no) WHERE owner IS NOT NULL;
CREATE INDEX ON runs (tenant, project, created_at, no) WHERE project IS NOT NULL;
CREATE INDEX ON runs (tenant, thread_id) WHERE ended_at IS NULL;

CREATE TABLE attachments (
    run uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind text NOT NULL,
    json bytea COMPRESSION lz4 NOT NULL,
    PRIMARY KEY (run, kind)
);

CREATE TABLE findings (
    run uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    no bigint GENERATED ALWAYS AS IDENTITY,
    json text NOT NULL,
    PRIMARY KEY (run, no)
);

-- It has no foreign key, so that deleting a long run takes no long commit.
CREATE TABLE batches (
    run uuid NOT NULL,
    last_seq bigint NOT NULL,
    at bigint NOT NULL,
    bytes bigint NOT NULL,
    -- The run's `next_offset` and `bytes` after this batch.
    next_offset bigint NOT NULL,
    run_bytes bigint NOT NULL,
    -- SSE frames, exactly as viewers get them. If it is shorter than `bytes`, it is an LZ4 block of them.
    frames bytea NOT NULL,
    PRIMARY KEY (run, last_seq)
);
ALTER TABLE batches ALTER frames SET STORAGE EXTERNAL, ALTER frames SET STATISTICS 0;

-- Runs as they stand. An open run's newest batch says how far it has come; closing it copies that to `runs`.
CREATE VIEW records AS SELECT
    id, no, thread, tenant, thread_id, run_id, agent, owner, project, status, finding_count, input_tokens, output_tokens,
    calls_back, fingerprint, last_request, created_at, ended_at, skipped, usage, error,
    greatest(newest.last_seq, runs.last_seq) AS last_seq,
    greatest(newest.next_offset, runs.next_offset) AS next_offset,
    coalesce(newest.run_bytes, runs.bytes) AS bytes
FROM runs LEFT JOIN LATERAL (
    SELECT last_seq, next_offset, run_bytes FROM batches WHERE run = id AND ended_at IS NULL ORDER BY last_seq DESC LIMIT 1
) AS newest ON true;

-- Runs whose batches are still to be removed, a few at a time.
CREATE TABLE deleted_runs (run uuid PRIMARY KEY);

-- Each node adds to rows of its own, so that no commit waits for another node's. Those of nodes that
-- have gone are folded into node 0. A run's events, bytes and tokens are added when it is closed.
CREATE TABLE totals (
    tenant text NOT NULL,
    node bigint NOT NULL,
    threads bigint NOT NULL,
    runs bigint NOT NULL,
    events bigint NOT NULL,
    bytes bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    PRIMARY KEY (tenant, node)
) WITH (fillfactor = 30);

CREATE FUNCTION add_totals(more totals) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO totals AS held SELECT more.*
    ON CONFLICT (tenant, node) DO UPDATE SET
        threads = held.threads + more.threads,
        runs = held.runs + more.runs,
        events = held.events + more.events,
        bytes = held.bytes + more.bytes,
        input_tokens = held.input_tokens + more.input_tokens,
        output_tokens = held.output_tokens + more.output_tokens;
END $$;

CREATE FUNCTION this_node() RETURNS bigint LANGUAGE sql STABLE
RETURN current_setting('runbus.node')::bigint;

CREATE FUNCTION count_thread() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM add_totals((
        coalesce(new.tenant, old.tenant), this_node(), CASE tg_op WHEN 'INSERT' THEN 1 ELSE -1 END, 0, 0, 0, 0, 0
    )::totals);
    RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE ON threads FOR EACH ROW EXECUTE FUNCTION count_thread();

CREATE FUNCTION count_run() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    run runs := CASE tg_op WHEN 'DELETE' THEN old ELSE new END;
    sign bigint := CASE tg_op WHEN 'DELETE' THEN -1 ELSE 1 END;
    closed bigint := sign * (run.ended_at IS NOT NULL)::int;
BEGIN
    PERFORM add_totals((
        run.tenant, this_node(), 0, sign * (tg_op <> 'UPDATE')::int,
        closed * run.last_seq, closed * run.bytes, closed * run.input_tokens, closed * run.output_tokens
    )::totals);
    IF tg_op = 'DELETE' THEN
        INSERT INTO deleted_runs VALUES (run.id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER counted AFTER INSERT OR DELETE OR UPDATE OF ended_at ON runs
FOR EACH ROW EXECUTE FUNCTION count_run();

-- The first statement of every commit.
CREATE FUNCTION begin_commit(own bigint, number bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held bigint;
BEGIN
    PERFORM set_config('runbus.node', own::text, true);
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

CREATE FUNCTION require(is_so boolean, problem text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    IF NOT is_so THEN
        RAISE '%', problem;
    END IF;
END $$;

-- The arrays are the columns of `batches`, but that the sixth is by how much the run has grown in this call.
CREATE FUNCTION append(uuid[], bigint[], bigint[], bigint[], bigint[], bigint[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    are_open boolean;
BEGIN
    -- The limit keeps the planner from going through all open runs instead.
    WITH fitting AS (
        SELECT run, next.last_seq, at, next.bytes, next.next_offset, held.bytes + growth, frames
        FROM unnest($1, $2, $3, $4, $5, $6, $7) AS next (run, last_seq, at, bytes, next_offset, growth, frames),
            LATERAL (SELECT last_seq, bytes, ended_at FROM records WHERE id = run LIMIT 1) AS held
        WHERE ended_at IS NULL AND held.last_seq <= next.last_seq
    ), added AS (INSERT INTO batches SELECT * FROM fitting WHERE bytes > 0)
    SELECT count(*) = cardinality($1) INTO are_open FROM fitting;
    IF NOT are_open THEN
        RAISE 'an append is for a run that is not open';
    END IF;
END $$;

-- Gives the slot, or else the limit that is in the way. `leaving` are about to be cancelled for it.
CREATE FUNCTION take_slot(wanted slots, leaving uuid[], of_tenant bigint, of_agent bigint, of_hub bigint)
RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    -- The run's creation adds the slot again, durably, so the lock need not wait for the disk.
    SET LOCAL synchronous_commit = off;
    PERFORM FROM nodes WHERE id = wanted.node FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'this node has lost its lease' USING ERRCODE = 'RB001';
    END IF;
    DELETE FROM slots WHERE tenant = wanted.tenant AND thread_id = wanted.thread_id
        AND NOT EXISTS (SELECT FROM runs WHERE id = slots.run);
    PERFORM pg_advisory_xact_lock('slots'::regclass::oid::bigint);
    IF of_tenant IS NOT NULL AND of_tenant <= (SELECT count(*) FROM slots WHERE tenant = wanted.tenant AND run <> ALL (leaving)) THEN
        RETURN 'tenant';
    ELSIF of_agent IS NOT NULL AND of_agent <= (SELECT count(*) FROM slots WHERE agent = wanted.agent AND run <> ALL (leaving)) THEN
        RETURN 'agent';
    ELSIF of_hub <= (SELECT count(*) FROM slots WHERE run <> ALL (leaving)) THEN
        RETURN 'hub';
    END IF;
    INSERT INTO slots SELECT wanted.*;
    RETURN NULL;
END $$;

-- Ends a node's lease: if it still stands at `last_beat`, or with NULL in any case.
CREATE FUNCTION expel(gone bigint, last_beat bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part totals;
BEGIN
    -- A node that froze within a transaction holds its locks.
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity JOIN nodes ON application_name = name
    WHERE id = gone AND beats = last_beat AND usename = current_user AND state <> 'idle';
    DELETE FROM nodes WHERE id = gone AND beats = coalesce(last_beat, beats);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM slots WHERE node = gone AND NOT EXISTS (SELECT FROM runs WHERE id = slots.run);
    FOR part IN WITH folded AS (DELETE FROM totals WHERE node = gone RETURNING *) SELECT * FROM folded ORDER BY tenant LOOP
        part.node := 0;
        PERFORM add_totals(part);
    END LOOP;
END $$;

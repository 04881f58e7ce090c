-- `trace` is the JSON of the run's place in a trace.
ALTER TABLE runs ADD COLUMN agent_thread_id TEXT;
ALTER TABLE runs ADD COLUMN trace TEXT;

-- The users who have had a thread, and what they have stored. A number is never used again.
CREATE TABLE accounts (
    no INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    threads INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    UNIQUE (tenant, name)
) STRICT;
INSERT INTO accounts (tenant, name, threads, bytes)
SELECT tenant, user, count(*), sum(bytes + (SELECT coalesce(sum(bytes), 0) FROM runs WHERE thread = threads.no))
FROM threads WHERE user IS NOT NULL GROUP BY tenant, user;

CREATE TRIGGER users_thread_added AFTER INSERT ON threads WHEN new.user IS NOT NULL BEGIN
    INSERT INTO accounts (tenant, name, threads, bytes) VALUES (new.tenant, new.user, 1, 0)
    ON CONFLICT DO UPDATE SET threads = threads + 1;
END;

CREATE TRIGGER users_thread_grown AFTER UPDATE OF bytes ON threads WHEN new.user IS NOT NULL BEGIN
    UPDATE accounts SET bytes = bytes + new.bytes - old.bytes WHERE tenant = new.tenant AND name = new.user;
END;

CREATE TRIGGER users_thread_removed AFTER DELETE ON threads WHEN old.user IS NOT NULL BEGIN
    UPDATE accounts SET threads = threads - 1, bytes = bytes - old.bytes WHERE tenant = old.tenant AND name = old.user;
END;

CREATE TRIGGER users_run_added AFTER INSERT ON runs WHEN new.user IS NOT NULL BEGIN
    UPDATE accounts SET bytes = bytes + new.bytes WHERE tenant = new.tenant AND name = new.user;
END;

CREATE TRIGGER users_run_grown AFTER UPDATE OF bytes ON runs WHEN new.user IS NOT NULL BEGIN
    UPDATE accounts SET bytes = bytes + new.bytes - old.bytes WHERE tenant = new.tenant AND name = new.user;
END;

CREATE TRIGGER users_run_removed AFTER DELETE ON runs WHEN old.user IS NOT NULL BEGIN
    UPDATE accounts SET bytes = bytes - old.bytes WHERE tenant = old.tenant AND name = old.user;
END;

-- The ids under which agents knew a user's deleted threads, until that user is erased.
CREATE TABLE agent_threads (
    tenant TEXT NOT NULL,
    user TEXT NOT NULL,
    agent TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    PRIMARY KEY (tenant, user, agent, thread_id)
) STRICT, WITHOUT ROWID;

-- What each run has used of each model. `account` is 0, and `agent` and `model` are empty, where
-- there is none.
CREATE TABLE charges (
    tenant TEXT NOT NULL,
    at INTEGER NOT NULL,
    run INTEGER NOT NULL,
    model TEXT NOT NULL,
    account INTEGER NOT NULL,
    agent TEXT NOT NULL,
    runs INTEGER NOT NULL,
    unknown_runs INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    total_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_input_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    PRIMARY KEY (tenant, at, run, model)
) STRICT, WITHOUT ROWID;

-- Their sums. A day is counted from 1970, in UTC.
CREATE TABLE daily_charges (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    account INTEGER NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    runs INTEGER NOT NULL,
    unknown_runs INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    total_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_input_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    PRIMARY KEY (tenant, day, account, agent, model)
) STRICT, WITHOUT ROWID;
CREATE INDEX daily_charges_by_account ON daily_charges (tenant, account, day);

CREATE TABLE daily_tokens (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    PRIMARY KEY (tenant, day)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER charged AFTER INSERT ON charges BEGIN
    INSERT INTO daily_charges VALUES (
        new.tenant, new.at / 86400000, new.account, new.agent, new.model, new.runs, new.unknown_runs,
        new.input_tokens, new.output_tokens, new.total_tokens,
        new.cached_input_tokens, new.cache_write_input_tokens, new.reasoning_tokens
    ) ON CONFLICT DO UPDATE SET
        runs = runs + new.runs,
        unknown_runs = unknown_runs + new.unknown_runs,
        input_tokens = input_tokens + new.input_tokens,
        output_tokens = output_tokens + new.output_tokens,
        total_tokens = total_tokens + new.total_tokens,
        cached_input_tokens = cached_input_tokens + new.cached_input_tokens,
        cache_write_input_tokens = cache_write_input_tokens + new.cache_write_input_tokens,
        reasoning_tokens = reasoning_tokens + new.reasoning_tokens;
    INSERT INTO daily_tokens VALUES (new.tenant, new.at / 86400000, new.total_tokens)
    ON CONFLICT DO UPDATE SET tokens = tokens + new.total_tokens;
END;

-- The ledger begins with the runs that are stored, by the rules of `Charge::for_run`.
WITH entries AS (
    SELECT
        runs.no AS run,
        substr(coalesce(value ->> 'model', ''), 1, 128) AS model,
        min(coalesce(value ->> 'inputTokens', 0), 0xffffffff) AS input,
        min(coalesce(value ->> 'outputTokens', 0), 0xffffffff) AS output,
        min(coalesce(value ->> 'totalTokens', 0), 0xffffffff) AS total,
        min(coalesce(value ->> 'cachedInputTokens', 0), 0xffffffff) AS cached,
        min(coalesce(value ->> 'cacheWriteInputTokens', 0), 0xffffffff) AS written,
        min(coalesce(value ->> 'reasoningTokens', 0), 0xffffffff) AS reasoning,
        value IS NULL AND NOT skipped AS is_unknown
    FROM runs LEFT JOIN json_each(usage)
        ON coalesce(value ->> 'inputTokens', value ->> 'outputTokens', value ->> 'totalTokens') IS NOT NULL
    WHERE ended_at IS NOT NULL
)
INSERT INTO charges
SELECT
    runs.tenant, max(ended_at, 0), run, model, coalesce(accounts.no, 0), coalesce(agent, ''),
    row_number() OVER (PARTITION BY run ORDER BY sum(max(total, input + output)) DESC) = 1, max(is_unknown),
    sum(input), sum(output), sum(max(total, input + output)), sum(cached), sum(written), sum(reasoning)
FROM entries JOIN runs ON runs.no = run LEFT JOIN accounts ON accounts.tenant = runs.tenant AND name = user
GROUP BY run, model;

-- The id under which agents know a thread, if the hub has given it one of its own.
CREATE TABLE agent_thread_ids (
    thread bigint PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    agent_thread_id text NOT NULL
);
CREATE VIEW thread_records AS
SELECT threads.*, agent_thread_id FROM threads LEFT JOIN agent_thread_ids ON thread = no;

-- Digests of the ids under which agents knew threads that have been deleted.
CREATE TABLE retired_thread_ids (digest bigint PRIMARY KEY);

-- The user whose run has a slot.
CREATE TABLE slot_owners (
    run uuid PRIMARY KEY REFERENCES slots ON DELETE CASCADE,
    owner text NOT NULL
);

-- How many of `size` slots one of `holders` may have, when the others have `others`. The last tenth
-- is only for those who have less than an equal share. A single node's supervisor has the same rule.
CREATE FUNCTION share(size bigint, others bigint, holders bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN least(size - others, greatest(size - greatest(size / 10, 1) - others, (size - 1) / greatest(holders, 2) + 1));

-- Which share `wanted` would go past, and its size, among the hub's `size` slots or those of one agent.
CREATE FUNCTION share_in_the_way(
    wanted slots, of_user text, leaving uuid[], only_agent text, size bigint, of_tenant bigint, has_tenants boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    held record;
    for_tenant bigint;
    for_user bigint;
BEGIN
    IF of_user IS NULL AND NOT has_tenants THEN
        RETURN NULL;
    END IF;
    -- No share is smaller than this, and counting the holders takes longer.
    IF (SELECT count(*) FROM slots) < least(size, of_tenant) / 4 THEN
        RETURN NULL;
    END IF;
    SELECT
        count(*) FILTER (WHERE tenant <> wanted.tenant) AS of_other_tenants,
        count(DISTINCT tenant) FILTER (WHERE tenant <> wanted.tenant) AS other_tenants,
        count(*) FILTER (WHERE tenant = wanted.tenant) AS of_tenant,
        count(*) FILTER (WHERE tenant = wanted.tenant AND owner = of_user) AS of_user,
        count(DISTINCT coalesce(owner, '')) FILTER (WHERE tenant = wanted.tenant AND owner IS DISTINCT FROM of_user) AS other_users
    INTO held FROM slots LEFT JOIN slot_owners USING (run)
    WHERE run <> ALL (leaving) AND (only_agent IS NULL OR agent = only_agent);
    for_tenant := CASE WHEN has_tenants THEN share(size, held.of_other_tenants, held.other_tenants + 1) ELSE size - held.of_other_tenants END;
    IF held.of_tenant >= for_tenant THEN
        RETURN 'tenant_share ' || greatest(for_tenant, 0);
    END IF;
    for_user := share(least(for_tenant, of_tenant), held.of_tenant - held.of_user, held.other_users + 1);
    IF of_user IS NOT NULL AND held.of_user >= for_user THEN
        RETURN 'user_share ' || greatest(for_user, 0);
    END IF;
    RETURN NULL;
END $$;

-- Gives the slot, or else the limit that is in the way. `leaving` are about to be cancelled for it.
DROP FUNCTION take_slot;
CREATE FUNCTION take_slot(
    wanted slots, leaving uuid[], of_tenant bigint, of_agent bigint, of_hub bigint,
    of_user text DEFAULT NULL, has_tenants boolean DEFAULT false
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    refusal text;
BEGIN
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
    refusal := share_in_the_way(wanted, of_user, leaving, NULL, of_hub, of_tenant, has_tenants);
    IF refusal IS NULL AND of_agent IS NOT NULL THEN
        refusal := share_in_the_way(wanted, of_user, leaving, wanted.agent, of_agent, NULL, has_tenants);
    END IF;
    IF refusal IS NULL THEN
        INSERT INTO slots SELECT wanted.*;
        INSERT INTO slot_owners SELECT wanted.run, of_user WHERE of_user IS NOT NULL;
    END IF;
    RETURN refusal;
END $$;

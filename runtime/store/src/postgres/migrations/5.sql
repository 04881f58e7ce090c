-- Nodes of earlier versions must not write again, since they would not keep `is_asking`.
SELECT expel(id, NULL) FROM nodes;

-- Whether the state at `state_node` has questions that can be answered.
ALTER TABLE threads ADD is_asking boolean NOT NULL DEFAULT false;
UPDATE threads SET is_asking = true WHERE status = 'interrupted';
CREATE INDEX ON threads (tenant, updated_at, no) WHERE is_asking;

CREATE OR REPLACE VIEW thread_records AS SELECT
    no, tenant, thread_id, name, agent, owner, project, status, archived, created_at, updated_at,
    title, head, state_node, last_closed_run, switches, switched_after, bytes,
    (SELECT agent_thread_id FROM agent_thread_ids WHERE thread = no) AS agent_thread_id,
    ARRAY(SELECT key FROM thread_metadata WHERE thread = no ORDER BY key) AS metadata_keys,
    ARRAY(SELECT value FROM thread_metadata WHERE thread = no ORDER BY key) AS metadata_values,
    is_asking
FROM threads;

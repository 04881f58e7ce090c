-- Whether the state at `state_node` has questions that can be answered.
ALTER TABLE threads ADD COLUMN is_asking INTEGER NOT NULL DEFAULT 0;
UPDATE threads SET is_asking = 1 WHERE status = 'interrupted';
CREATE INDEX threads_by_is_asking ON threads (tenant, updated_at) WHERE is_asking;

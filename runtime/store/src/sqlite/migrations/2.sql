-- The id under which agents know the thread, if the hub has given it one of its own.
ALTER TABLE threads ADD COLUMN agent_thread_id TEXT;

-- Digests of the ids under which agents knew threads that have been deleted.
CREATE TABLE retired_thread_ids (digest INTEGER PRIMARY KEY) STRICT;

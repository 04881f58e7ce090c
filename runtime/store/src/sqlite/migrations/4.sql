-- FTS5 would merge its segments in rare steps of tens of milliseconds. The store asks it for a small
-- step with each addition instead.
INSERT INTO words (words, rank) VALUES ('automerge', 0);

//! Takes a lease, and gives it up.

use std::sync::atomic::Ordering::Relaxed;

use super::error::QueryError;
use super::schema::{LOCK, VERSION};
use super::statement::{Statement, sql};
use super::{Postgres, QUERY_TIMEOUT};
use crate::StoreError;

impl Postgres {
    /// Gives up any lease that this node has, and takes one under a new id. It fails where the
    /// node could not commit.
    pub(super) async fn join(&self) -> Result<(), StoreError> {
        // This is a transaction of its own, so that other nodes take over even if the rest fails.
        self.writer.query(QUERY_TIMEOUT, self.giving_up_leases()).await?;
        let statements = [
            sql!("SELECT pg_advisory_xact_lock_shared($1)", LOCK),
            sql!(
                "SELECT require(number = $1::bigint, 'a newer runbus has upgraded this database; replace this node') FROM version",
                VERSION,
            ),
            sql!(
                "SELECT require(missing IS NULL, 'this role lacks ' || missing) FROM missing_privilege() AS missing"
            ),
            sql!(
                "WITH node AS (INSERT INTO nodes (name, public_key) VALUES ($1, $2) RETURNING id)
                 INSERT INTO commits SELECT id FROM node",
                self.name(),
                self.key_pair.public_key(),
            ),
            // The node's first commit is a trial, and makes its lease durable.
            sql!(
                "SELECT id, append('{}', '{}', '{}', '{}', '{}', '{}', '{}')
                 FROM (SELECT max(id) AS id FROM nodes WHERE name = $1) AS own, fence(id, 1)",
                self.name(),
            ),
        ];
        let joining = self.writer.transact_once(QUERY_TIMEOUT, &statements);
        let rows = self.unless_left(joining).await?;
        self.commits.store(1, Relaxed);
        self.node.store(rows[0].get(0), Relaxed);
        Ok(())
    }

    /// Leases are found by the node's name, since it may have one of which it never heard.
    pub(super) fn giving_up_leases(&self) -> Statement<'_> {
        sql!("SELECT expel(id, NULL) FROM nodes WHERE name = $1", self.name())
    }

    /// Gives the result of `work`, unless the node leaves the cluster or has left it.
    pub(super) async fn unless_left<T>(
        &self,
        work: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<T, QueryError> {
        let result = self.has_left.run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(QueryError::unreachable("the node has left the cluster")))
    }

    fn name(&self) -> &str {
        &self.watchdog.connector.names.node
    }
}

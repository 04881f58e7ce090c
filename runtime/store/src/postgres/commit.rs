//! Commits exactly once, under a lease, to a database that may go away in the middle.
//!
//! A node numbers its commits, and the first statement of each raises the node's count in the
//! database. That statement is the *fence*. It fails if the commit has been made already, so a
//! commit whose answer was lost can simply be sent again. It also fails if the node has been
//! expelled.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::error::{ALREADY_COMMITTED, COMMITS_LOST, LEASE_LOST, QueryError};
use super::pool::{Statement, sql};
use super::{Postgres, QUERY_TIMEOUT, write};
use crate::{StoreError, Write};

/// Every run of the node waits for the commit, so the pause is short and does not grow.
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

impl Postgres {
    /// Waits for the database for as long as it takes, unless the node leaves.
    pub(super) async fn commit_fenced(&self, mut writes: &[Write]) -> Result<(), StoreError> {
        loop {
            let node = self.node.load(Relaxed);
            let number = self.commits.load(Relaxed) + 1;
            let statements = write::statements(node, number, writes);
            let Err(error) = self.transact_with_retries(&statements).await else {
                self.commits.store(number, Relaxed);
                return Ok(());
            };
            match error.code() {
                Some(LEASE_LOST) => return Err(StoreError::unavailable(error)),
                Some(ALREADY_COMMITTED) => {
                    // The commit may not have reached the standby. An empty one behind it waits for
                    // that.
                    self.commits.store(number, Relaxed);
                    writes = &[];
                }
                Some(COMMITS_LOST) => {
                    tracing::error!(
                        "{error}; was there a failover to a standby that is not synchronous?"
                    );
                    self.transact_with_retries(&[sql!("SELECT expel($1, NULL)", node)]).await?;
                    return Err(StoreError::unavailable(error));
                }
                _ => return Err(error.into()),
            }
        }
    }

    /// Takes a lease under a new id.
    pub(super) async fn join(&self) -> Result<(), StoreError> {
        let query = sql!(
            "WITH node AS (INSERT INTO nodes (name) VALUES ($1) RETURNING id)
             INSERT INTO commits SELECT id FROM node RETURNING node",
            &self.name,
        );
        let rows = self.writer.query(QUERY_TIMEOUT, query).await?;
        self.commits.store(0, Relaxed);
        self.node.store(rows[0].get(0), Relaxed);
        Ok(())
    }

    async fn transact_with_retries(&self, statements: &[Statement<'_>]) -> Result<(), QueryError> {
        let attempt = || async { self.writer.connection().await?.transact(statements).await };
        let mut has_warned = false;
        let attempts = attempt.retry(RETRIES).when(QueryError::is_transient).notify(|error, _| {
            if !has_warned {
                has_warned = true;
                tracing::warn!(cause = %error, "commits are waiting for the database");
            }
        });
        let result = self.has_left.run_until_cancelled(attempts).await;
        result
            .unwrap_or_else(|| Err(QueryError::Unreachable("the node has left the cluster".into())))
    }
}

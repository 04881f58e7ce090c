//! Committing exactly once, under a lease, to a database that may go away in the middle.
//!
//! A node numbers its commits, and each raises the node's count in the database. So a commit whose
//! answer was lost is simply sent again, and one from a node that has been expelled is refused.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::{StoreError, Write};

use super::pool::{Fault, Statement, sql};
use super::{Postgres, write};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Postgres {
    /// Waits for the database for as long as it takes, unless the node leaves.
    pub(super) async fn commit_fenced(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut writes = writes;
        loop {
            let (node, number) = (self.node.load(Relaxed), self.commits.load(Relaxed) + 1);
            let statements = write::statements(node, number, writes);
            let Err(fault) = self.persist(&statements).await else {
                self.commits.store(number, Relaxed);
                return Ok(());
            };
            match fault.code() {
                Some("RB001") => return Err(StoreError::unavailable(fault)),
                // It may not have reached the standby. An empty commit behind it waits until it has.
                Some("RB002") => (writes, ()) = (&[], self.commits.store(number, Relaxed)),
                Some("RB003") => {
                    tracing::error!(
                        "{fault}; was there a failover to a standby that is not synchronous?"
                    );
                    self.persist(&[sql!("SELECT expel($1, NULL)", node)]).await?;
                    return Err(StoreError::unavailable(fault));
                }
                _ => return Err(fault.into()),
            }
        }
    }

    /// Takes a lease under a new id.
    pub(super) async fn join(&self) -> Result<(), StoreError> {
        let joining = sql!(
            "WITH node AS (INSERT INTO nodes (name) VALUES ($1) RETURNING id)
             INSERT INTO commits SELECT id FROM node RETURNING node",
            &self.name,
        );
        let rows = self.writer.query(super::PATIENCE, joining).await?;
        self.commits.store(0, Relaxed);
        self.node.store(rows[0].get(0), Relaxed);
        Ok(())
    }

    async fn persist(&self, statements: &[Statement<'_>]) -> Result<(), Fault> {
        let trying = async {
            loop {
                match async { self.writer.connection().await?.transact(statements).await }.await {
                    Err(fault) if fault.may_pass() => {
                        if !self.is_stalled.swap(true, Relaxed) {
                            tracing::warn!(cause = %fault, "commits are waiting for the database");
                        }
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    result => return result,
                }
            }
        };
        let result = self.has_left.run_until_cancelled(trying).await;
        self.is_stalled.store(false, Relaxed);
        result.unwrap_or_else(|| Err(Fault::Unreachable("the node has left the cluster".into())))
    }
}

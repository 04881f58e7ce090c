//! Commits exactly once, under a lease, to a database that may go away in the middle.
//!
//! A node numbers its commits, and the first statement of each raises the node's count in the
//! database. That statement is the *fence*. It fails if the commit has been made already, so a
//! commit whose answer was lost can simply be sent again. It also fails if the node has been
//! expelled.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::error::{ALREADY_COMMITTED, COMMITS_LOST, QueryError};
use super::link::Part;
use super::silence::PATIENCE;
use super::{Postgres, write};
use crate::{StoreError, Write};

/// Every run of the node waits for the commit, so the pause is short and does not grow.
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).without_max_times();

/// A proxy may take a large commit at once and pass it on slowly, which looks like silence. So each
/// attempt that falls silent gives the next one more time, up to this.
const MAX_PATIENCE: Duration = Duration::from_secs(12);

/// How the last attempt at a commit ended.
struct Outcome {
    result: Result<(), QueryError>,
    /// Whether an earlier attempt was given up, which may still be on its way to the server.
    was_repeated: bool,
}

impl Postgres {
    /// Waits for the database for as long as it takes, unless the node leaves.
    pub(super) async fn commit_fenced(&self, writes: &[Write]) -> Result<(), StoreError> {
        let Outcome { result, was_repeated } = self.send_next_commit(writes).await;
        match result {
            Err(error) if error.code() == Some(ALREADY_COMMITTED) => self.wait_for_standby().await,
            Err(error) if error.is_refusal() && !writes.is_empty() => {
                if was_repeated {
                    // An empty commit uses the number up, so that no late attempt can be taken for
                    // the next commit. If the number is gone, the outcome is unknown.
                    self.send_next_commit(&[]).await.result.map_err(failure)?;
                }
                Err(StoreError::refused(error))
            }
            result => result.map_err(failure),
        }
    }

    /// A commit whose answer was lost may not have reached the standby. An empty one behind it
    /// waits for that.
    async fn wait_for_standby(&self) -> Result<(), StoreError> {
        loop {
            self.commits.fetch_add(1, Relaxed);
            match self.send_next_commit(&[]).await.result {
                Err(error) if error.code() == Some(ALREADY_COMMITTED) => {}
                result => return result.map_err(failure),
            }
        }
    }

    /// Sends `writes` under the next number until the server answers.
    async fn send_next_commit(&self, writes: &[Write]) -> Outcome {
        let number = self.commits.load(Relaxed) + 1;
        let statements = write::statements(self.node.load(Relaxed), number, writes);
        let silences = AtomicU32::new(0);
        let attempt = || async {
            let mut connection = self.writer.connection().await?;
            let factor = 2_u32.saturating_pow(silences.load(Relaxed));
            connection.patience = PATIENCE.saturating_mul(factor).min(MAX_PATIENCE);
            connection.send(&statements, Part::Whole).await.map(drop)
        };
        let mut was_repeated = false;
        let attempts = attempt.retry(RETRIES).when(QueryError::is_transient).notify(|error, _| {
            silences.fetch_add(matches!(error, QueryError::Silent).into(), Relaxed);
            if !std::mem::replace(&mut was_repeated, true) {
                tracing::warn!(cause = %error, "commits are waiting for the database");
            }
        });
        let result = self.unless_left(attempts).await;
        if result.is_ok() {
            self.commits.store(number, Relaxed);
        }
        Outcome { result, was_repeated }
    }
}

fn failure(error: QueryError) -> StoreError {
    if error.code() == Some(COMMITS_LOST) {
        tracing::error!("{error}; was there a failover to a standby that is not synchronous?");
        return StoreError::unavailable(error);
    }
    error.into()
}

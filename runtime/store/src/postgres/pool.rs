//! Connections, and statements as values that are sent over them.

use std::borrow::Cow;
use std::time::Duration;

use crate::StoreError;
use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError};
use futures::future::{MaybeDone, join_all, maybe_done};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

use super::address::Address;
use super::explained;

/// Every query looks up a few rows by an index, which takes less time than planning it. So plans are
/// kept, and none may read a table whole because it was small.
const SESSION: &str = "
    SET search_path = runbus;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '20s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

/// A connection plans anew after this many uses. For a small table any of its indexes seems as good as
/// the right one, and the server keeps that choice as the table grows, until it has analysed it.
const USES_PER_PLAN: usize = 256;

pub(super) type Value<'v> = Box<dyn ToSql + Send + Sync + 'v>;

/// A statement with its values. Its text is always ours.
pub(super) struct Statement<'s> {
    pub sql: Cow<'static, str>,
    pub values: Vec<Value<'s>>,
}

macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::postgres::pool::Statement { sql: $sql.into(), values: vec![$(Box::new($value)),*] }
    };
}
pub(super) use sql;

/// Why a statement was not seen to succeed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{}", explained(.0))]
    Database(#[from] tokio_postgres::Error),
    #[error("{0}")]
    Unreachable(String),
}

pub(super) struct Pool(deadpool_postgres::Pool);

/// A connection that goes back to its pool only if it is known to be idle.
pub(super) struct Connection {
    client: Option<Object>,
    is_idle: bool,
}

impl Pool {
    pub fn new(address: &Address, size: usize) -> Self {
        let prepare = Hook::async_fn(|client: &mut deadpool_postgres::ClientWrapper, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let replan = Hook::async_fn(|client: &mut deadpool_postgres::ClientWrapper, metrics| {
            let is_due = (metrics.recycle_count + 1).is_multiple_of(USES_PER_PLAN);
            Box::pin(async move {
                match is_due {
                    true => client.batch_execute("DISCARD PLANS").await.map_err(HookError::Backend),
                    false => Ok(()),
                }
            })
        });
        let builder = deadpool_postgres::Pool::builder(Manager::new(
            address.config.clone(),
            address.tls.clone(),
        ));
        Self(
            builder
                .max_size(size)
                .post_create(prepare)
                .post_recycle(replan)
                .build()
                .expect("only a timeout needs a runtime"),
        )
    }

    pub async fn connection(&self) -> Result<Connection, Fault> {
        match self.0.get().await {
            Ok(client) => Ok(Connection { client: Some(client), is_idle: true }),
            Err(PoolError::Backend(error)) => Err(Fault::Unreachable(explained(&error))),
            Err(other) => Err(Fault::Unreachable(other.to_string())),
        }
    }

    /// Runs one statement, as a transaction of its own.
    pub async fn query(
        &self,
        patience: Duration,
        statement: Statement<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let querying = async { self.connection().await?.query(statement).await };
        let late = |_| Fault::Unreachable(format!("the database did not answer in {patience:?}"));
        tokio::time::timeout(patience, querying).await.map_err(late)?
    }

    pub fn close(&self) {
        self.0.close();
    }
}

impl Connection {
    pub async fn query(&mut self, statement: Statement<'_>) -> Result<Vec<Row>, Fault> {
        let rows = self.send_all(&[statement]).await?;
        self.is_idle = true;
        Ok(rows)
    }

    /// Runs `statements` as one transaction. If one fails, the server takes the commit as a rollback.
    pub async fn transact(&mut self, statements: &[Statement<'_>]) -> Result<(), Fault> {
        // One statement is a transaction by itself, and its rows end only once that has committed.
        let [begin, commit] =
            ["BEGIN", "COMMIT"].map(|word| (statements.len() > 1).then(|| sql!(word)));
        self.send_all(begin.iter().chain(statements).chain(&commit).collect::<Vec<_>>()).await?;
        self.is_idle = true;
        Ok(())
    }

    /// Sends `statements` in order and in one round trip. Gives the first error, or the last one's rows.
    pub async fn send_all<'s>(
        &mut self,
        statements: impl IntoIterator<Item = &'s Statement<'s>>,
    ) -> Result<Vec<Row>, Fault> {
        self.is_idle = false;
        let (client, mut prepared) = (self.client(), Vec::new());
        for Statement { sql, values } in statements {
            let values: Vec<&(dyn ToSql + Sync)> =
                values.iter().map(|value| &**value as _).collect();
            prepared.push((client.prepare_cached(sql).await?, values));
        }
        let mut queries: Vec<_> = prepared
            .iter()
            .map(|(statement, values)| Box::pin(maybe_done(client.query(statement, values))))
            .collect();
        // A query is sent when it is first polled. Nothing may follow one that could not be sent.
        for at in 0..queries.len() {
            let _ = futures::poll!(&mut queries[at]);
            if let Some(Err(_)) = queries[at].as_mut().output_mut() {
                queries.truncate(at + 1);
                break;
            }
        }
        join_all(&mut queries).await;
        let mut results =
            queries.iter_mut().filter_map(|query| MaybeDone::take_output(query.as_mut()));
        Ok(results.try_fold(Vec::new(), |_, rows| rows)?)
    }

    pub fn client(&self) -> &Object {
        self.client.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        drop(self.client.take().filter(|_| !self.is_idle).map(Object::take));
    }
}

impl Fault {
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Database(error) => error.code().map(SqlState::code),
            Self::Unreachable(_) => None,
        }
    }

    /// Whether the same statement may succeed once the database is back.
    pub fn may_pass(&self) -> bool {
        // Connection, rollback, resources, operator, I/O; a standby; a stalled transaction; a lock timeout.
        const PASSING: [&str; 8] = ["08", "40", "53", "57", "58", "25006", "25P03", "55P03"];
        match (self, self.code()) {
            (Self::Unreachable(_), _) => true,
            (_, Some(code)) => PASSING.iter().any(|class| code.starts_with(class)),
            (Self::Database(error), None) => {
                error.is_closed()
                    || std::error::Error::source(error)
                        .is_some_and(|cause| cause.is::<std::io::Error>())
            }
        }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault.code() {
            // A row of a node that has been expelled fails its foreign key.
            Some("RB001" | "23503") => Self::unavailable(fault),
            _ if fault.may_pass() => Self::unavailable(fault),
            _ => Self::new(fault),
        }
    }
}

//! Connections, and statements as values that are sent over them.

use std::borrow::Cow;
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Hook, HookError, Manager, Object, PoolError};
use futures::future::{MaybeDone, join_all, maybe_done};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::address::Address;
use super::error::{QueryError, explain};

/// The settings of every connection. Each query looks up a few rows by an index, which takes less
/// time than planning it. So plans are kept, and no plan may scan a table just because the table
/// was small.
const SESSION: &str = "
    SET search_path = runbus;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '20s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply'";

/// A connection plans anew after this many uses. For a small table any of its indexes seems as good
/// as the right one, and the server keeps that choice as the table grows, until it has analysed it.
const USES_PER_PLAN: usize = 256;

pub(super) type Value<'v> = Box<dyn ToSql + Send + Sync + 'v>;

/// A statement with its values. Its text is always ours, and whatever a client sent is a value.
pub(super) struct Statement<'s> {
    pub sql: Cow<'static, str>,
    pub values: Vec<Value<'s>>,
}

/// Makes a [`Statement`] from its text and the values of `$1`, `$2` and so on.
macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::postgres::pool::Statement { sql: $sql.into(), values: vec![$(Box::new($value)),*] }
    };
}
pub(super) use sql;

pub(super) struct Pool(deadpool_postgres::Pool);

/// A connection that goes back to its pool only if it is known to be idle. After a failure or a
/// timeout, the server may still be inside a statement or a transaction.
pub(super) struct Connection {
    client: Option<Object>,
    is_idle: bool,
}

impl Pool {
    pub fn new(address: &Address, size: usize) -> Self {
        let prepare = Hook::async_fn(|client: &mut ClientWrapper, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let replan = Hook::async_fn(|client: &mut ClientWrapper, metrics| {
            let is_due = (metrics.recycle_count + 1).is_multiple_of(USES_PER_PLAN);
            Box::pin(async move {
                if is_due {
                    client.batch_execute("DISCARD PLANS").await.map_err(HookError::Backend)?;
                }
                Ok(())
            })
        });
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let builder = deadpool_postgres::Pool::builder(manager)
            .max_size(size)
            .post_create(prepare)
            .post_recycle(replan);
        Self(builder.build().expect("only a pool with a timeout needs a runtime"))
    }

    pub async fn connection(&self) -> Result<Connection, QueryError> {
        match self.0.get().await {
            Ok(client) => Ok(Connection { client: Some(client), is_idle: true }),
            Err(PoolError::Backend(error)) => Err(QueryError::Unreachable(explain(&error))),
            Err(other) => Err(QueryError::Unreachable(other.to_string())),
        }
    }

    /// Runs one statement, as a transaction of its own.
    pub async fn query(
        &self,
        timeout: Duration,
        statement: Statement<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let querying = async { self.connection().await?.query(statement).await };
        let timed_out =
            |_| QueryError::Unreachable(format!("the database did not answer in {timeout:?}"));
        tokio::time::timeout(timeout, querying).await.map_err(timed_out)?
    }

    pub fn close(&self) {
        self.0.close();
    }
}

impl Connection {
    pub async fn query(&mut self, statement: Statement<'_>) -> Result<Vec<Row>, QueryError> {
        let rows = self.send_all(&[statement]).await?;
        self.is_idle = true;
        Ok(rows)
    }

    /// Runs `statements` as one transaction. If one fails, the server takes the commit as a
    /// rollback.
    pub async fn transact(&mut self, statements: &[Statement<'_>]) -> Result<(), QueryError> {
        if let [only] = statements {
            // One statement is a transaction by itself, and its rows end only once that has
            // committed.
            self.send_all([only]).await?;
        } else {
            let begin = sql!("BEGIN");
            let commit = sql!("COMMIT");
            let all: Vec<_> = [&begin].into_iter().chain(statements).chain([&commit]).collect();
            self.send_all(all).await?;
        }
        self.is_idle = true;
        Ok(())
    }

    /// Sends `statements` in order and in one round trip. Returns the first error, or the last
    /// rows.
    pub async fn send_all<'s>(
        &mut self,
        statements: impl IntoIterator<Item = &'s Statement<'s>>,
    ) -> Result<Vec<Row>, QueryError> {
        self.is_idle = false;
        let client = self.client();
        let mut prepared = Vec::new();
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
        if let Some(client) = self.client.take()
            && !self.is_idle
        {
            drop(Object::take(client));
        }
    }
}

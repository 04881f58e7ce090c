//! Keeps connections for reuse, and watches each while it owes an answer.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use tokio_postgres::Row;

use super::error::{QueryError, in_time};
use super::link::{Link, Part};
use super::silence::PATIENCE;
use super::statement::Statement;
use super::watchdog::Watchdog;

pub(super) struct Pool(deadpool::managed::Pool<Links>);

struct Links(Arc<Watchdog>);

/// A connection that goes back to its pool only if it is known to be at rest. After a failure or a
/// timeout, the server may still be inside a statement or a transaction.
pub(super) struct Connection {
    pub patience: Duration,
    link: Option<Object<Links>>,
    watchdog: Arc<Watchdog>,
}

impl Manager for Links {
    type Type = Link;
    type Error = QueryError;

    async fn create(&self) -> Result<Link, QueryError> {
        self.0.connector.connect(None).await
    }

    async fn recycle(&self, link: &mut Link, _: &Metrics) -> RecycleResult<QueryError> {
        if link.is_closed() || link.name.is_suspect() {
            link.name.is_at_rest = false;
            return Err(RecycleError::Backend(QueryError::Silent));
        }
        Ok(())
    }
}

impl Pool {
    pub fn new(watchdog: &Arc<Watchdog>, size: usize) -> Self {
        let builder = deadpool::managed::Pool::builder(Links(watchdog.clone())).max_size(size);
        Self(builder.build().expect("only a pool with a timeout needs a runtime"))
    }

    pub async fn connection(&self) -> Result<Connection, QueryError> {
        let watchdog = self.0.manager().0.clone();
        match self.0.get().await {
            Ok(link) => Ok(Connection { patience: PATIENCE, link: Some(link), watchdog }),
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => Err(QueryError::unreachable(other)),
        }
    }

    /// Runs one statement, as a transaction of its own. If its connection turns out to be lost, it
    /// is sent once more, so running it twice must do no harm.
    pub async fn query(
        &self,
        timeout: Duration,
        statement: Statement<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let statements = [statement];
        let attempts = async {
            match self.attempt(&statements).await {
                Err(error) if error.is_connection_lost() => {
                    Box::pin(self.attempt(&statements)).await
                }
                result => result,
            }
        };
        in_time(timeout, attempts).await
    }

    /// Runs statements as one transaction, which is never sent twice.
    pub async fn transact_once(
        &self,
        timeout: Duration,
        statements: &[Statement<'_>],
    ) -> Result<Vec<Row>, QueryError> {
        in_time(timeout, self.attempt(statements)).await
    }

    async fn attempt(&self, statements: &[Statement<'_>]) -> Result<Vec<Row>, QueryError> {
        self.connection().await?.send(statements, Part::Whole).await
    }

    pub fn close(&self) {
        self.0.close();
    }
}

impl Connection {
    pub async fn query(&mut self, statement: Statement<'_>) -> Result<Vec<Row>, QueryError> {
        self.send(&[statement], Part::Whole).await
    }

    /// See [`Link::send`].
    pub async fn send(
        &mut self,
        statements: &[Statement<'_>],
        part: Part,
    ) -> Result<Vec<Row>, QueryError> {
        let link = self.link.as_mut().expect("it is taken only on drop");
        let silence = self.watchdog.silence(link, self.patience);
        unless(silence, link.send(statements, part)).await
    }

    /// See [`Link::run_script`].
    pub async fn run_script(&mut self, script: &str) -> Result<(), QueryError> {
        let link = self.link.as_mut().expect("it is taken only on drop");
        let silence = self.watchdog.silence(link, self.patience);
        unless(silence, link.run_script(script)).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(link) = self.link.take_if(|link| !link.name.is_at_rest) {
            drop(Object::take(link));
        }
    }
}

/// Gives the result of `work`, unless `silence` comes first.
pub(super) async fn unless<T>(
    silence: impl Future<Output = QueryError>,
    work: impl Future<Output = Result<T, QueryError>>,
) -> Result<T, QueryError> {
    tokio::select! {
        biased;
        result = work => result,
        error = silence => Err(error),
    }
}

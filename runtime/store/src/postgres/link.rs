//! One connection, and how statements travel over it.
//!
//! A *direct* connection has a backend to itself. It gets its settings as it starts up, and keeps
//! prepared statements. A *pooled* one may get another backend for each transaction, and shares
//! them with other programs. So it sets everything anew in each transaction, and leaves nothing
//! behind.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use futures::future::{BoxFuture, MaybeDone, join_all, maybe_done};
use futures::{FutureExt, TryFutureExt};
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client, Connection, Notification, Row};

use super::error::QueryError;
use super::names::Name;
use super::socket::{Socket, Traffic};
use super::statement::Statement;

/// The settings of every transaction. Each query looks up a few rows by an index, which takes less
/// time than planning it. So plans are kept, and no plan may scan a table just because the table
/// was small.
const SETTINGS: [(&str, &str); 9] = [
    ("search_path", "runbus"),
    // Under a role's own limit, a large commit or a migration could fail at every attempt.
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "20s"),
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("jit", "off"),
];

/// A backend plans anew after this many uses. For a small table any of its indexes seems as good as
/// the right one, and the server keeps that choice as the table grows, until it has analysed it.
const USES_PER_PLAN: usize = 256;

pub(super) type OnNotification = Arc<dyn Fn(Notification) + Send + Sync>;

type Answer<'a> = BoxFuture<'a, Result<Vec<Row>, tokio_postgres::Error>>;

pub(super) struct Link {
    pub name: Name,
    pub traffic: Traffic,
    pub is_pooled: bool,
    client: Client,
    driver: JoinHandle<()>,
    /// The statements that begin a transaction.
    begin: String,
    /// There is one for each text that the code can make, which bounds their number.
    prepared: HashMap<String, tokio_postgres::Statement>,
    uses: usize,
}

/// Which part of a transaction some statements are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    Beginning,
    Middle,
    End,
}

/// The start-up options of a direct connection.
pub(super) fn direct_options(name: &Name) -> String {
    let own =
        [("application_name", &*name.text), ("default_transaction_isolation", r"read\ committed")];
    SETTINGS.iter().chain(&own).map(|(key, value)| format!(" -c {key}={value}")).collect()
}

impl Link {
    pub fn new(
        name: Name,
        traffic: Traffic,
        is_pooled: bool,
        (client, mut connection): (
            Client,
            Connection<impl Socket + 'static, impl Socket + 'static>,
        ),
        on_notification: Option<OnNotification>,
    ) -> Self {
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let (AsyncMessage::Notification(it), Some(pass_on)) = (message, &on_notification)
                {
                    pass_on(it);
                }
            }
        });
        let mut begin = String::from("BEGIN ISOLATION LEVEL READ COMMITTED");
        if is_pooled {
            for (key, value) in SETTINGS.iter().chain(&[("application_name", &*name.text)]) {
                begin += &format!("; SET LOCAL {key} = '{value}'");
            }
        }
        Self { name, traffic, is_pooled, client, driver, begin, prepared: HashMap::new(), uses: 0 }
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Resolves once the connection has been closed.
    pub async fn closed(&mut self) {
        if !self.driver.is_finished() {
            let _ = (&mut self.driver).await;
        }
    }

    /// Sends `statements` in order and in one round trip. Returns the first error, or the last
    /// rows. If one fails, the server takes the transaction's commit as a rollback.
    pub async fn send(
        &mut self,
        statements: &[Statement<'_>],
        part: Part,
    ) -> Result<Vec<Row>, QueryError> {
        self.name.is_at_rest = false;
        self.prepare(statements).await?;
        self.uses += 1;
        // One statement is a transaction by itself, and its rows end only once that has committed.
        let is_alone = part == Part::Whole && statements.len() == 1 && !self.is_pooled;
        let ends = matches!(part, Part::Whole | Part::End);

        let mut queries = Vec::new();
        if matches!(part, Part::Whole | Part::Beginning) && !is_alone {
            queries.push(self.command(&self.begin));
        }
        if self.uses.is_multiple_of(USES_PER_PLAN) {
            queries.push(self.command("DISCARD PLANS"));
        }
        queries.extend(statements.iter().map(|statement| self.query(statement)));
        let last = queries.len().saturating_sub(1);
        if ends && !is_alone {
            queries.push(self.command("COMMIT"));
        }
        let result = pipeline(queries, last).await.map_err(QueryError::from);
        self.name.is_at_rest = ends && result.as_ref().err().is_none_or(QueryError::is_refusal);
        result
    }

    /// Runs a text of many statements as one transaction. It is one message, so the server never
    /// waits for this node while it holds the transaction's locks.
    pub async fn run_script(&mut self, script: &str) -> Result<(), QueryError> {
        self.name.is_at_rest = false;
        self.client.batch_execute(&format!("{}; {script}; COMMIT", self.begin)).await?;
        self.name.is_at_rest = true;
        Ok(())
    }

    /// Runs a statement with none of the settings and with no name, which any connection can do.
    pub async fn query_plainly(&self, statement: &Statement<'_>) -> Result<Vec<Row>, QueryError> {
        Ok(self.unprepared(statement).await?)
    }

    async fn prepare(&mut self, statements: &[Statement<'_>]) -> Result<(), QueryError> {
        for Statement { sql, values: _ } in statements {
            if !self.is_pooled && !self.prepared.contains_key(&**sql) {
                self.prepared.insert(sql.to_string(), self.client.prepare(sql).await?);
            }
        }
        Ok(())
    }

    fn command<'a>(&'a self, sql: &'a str) -> Answer<'a> {
        self.client.batch_execute(sql).map_ok(|()| Vec::new()).boxed()
    }

    fn query<'a>(&'a self, statement: &'a Statement<'_>) -> Answer<'a> {
        let Some(prepared) = self.prepared.get(&*statement.sql) else {
            return self.unprepared(statement);
        };
        let values: Vec<_> = statement.values.iter().map(|value| (**value).as_sql()).collect();
        async move { self.client.query(prepared, &values).await }.boxed()
    }

    fn unprepared<'a>(&'a self, Statement { sql, values }: &'a Statement<'_>) -> Answer<'a> {
        let values: Vec<_> = values.iter().map(|it| ((**it).as_sql(), (**it).sql_type())).collect();
        async move { self.client.query_typed(sql, &values).await }.boxed()
    }
}

impl Drop for Link {
    /// The driver says goodbye to the server once all answers are in, which may be never.
    fn drop(&mut self) {
        if !self.name.is_at_rest {
            self.driver.abort();
        }
    }
}

/// Sends all `queries` before it waits for any. Returns the first error, or the rows of the query
/// at `wanted`.
async fn pipeline(
    queries: Vec<Answer<'_>>,
    wanted: usize,
) -> Result<Vec<Row>, tokio_postgres::Error> {
    let mut sent = Vec::with_capacity(queries.len());
    // A query is sent when it is first polled. Nothing may follow one that could not be sent.
    for query in queries {
        let mut query = maybe_done(query);
        let _ = futures::poll!(&mut query);
        if matches!(&query, MaybeDone::Done(Err(unsent)) if unsent.code().is_none()) {
            sent = vec![query];
            break;
        }
        sent.push(query);
    }
    join_all(&mut sent).await;
    let mut rows = Vec::new();
    for (at, query) in sent.into_iter().enumerate() {
        match query {
            MaybeDone::Done(Err(error)) => return Err(error),
            MaybeDone::Done(Ok(answer)) if at == wanted => rows = answer,
            MaybeDone::Done(Ok(_)) | MaybeDone::Future(_) | MaybeDone::Gone => {}
        }
    }
    Ok(rows)
}

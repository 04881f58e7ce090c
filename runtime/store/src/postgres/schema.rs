//! Migrates a database to the current tables, and reports how durable it is.

use super::error::QueryError;
use super::pool::{Connection, sql};
use crate::OpenError;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];

/// This lock makes nodes that start together migrate one after another. The number spells `runbus`.
const LOCK: &str = "SELECT pg_advisory_lock(125823003293043)";
const UNLOCK: &str = "SELECT pg_advisory_unlock(125823003293043)";
const INSPECT: &str = "SELECT
    EXISTS (SELECT FROM pg_namespace WHERE nspname = 'runbus') AS has_schema,
    EXISTS (SELECT FROM pg_tables WHERE schemaname = 'runbus' AND tablename = 'version') AS has_version,
    current_setting('server_version_num')::int >= 140000 AND current_setting('server_encoding') = 'UTF8' AS is_supported";

/// Applies the missing migrations, all in one transaction. No other node starts until [`unlock`].
pub(super) async fn migrate(connection: &Connection) -> Result<(), OpenError> {
    let client = connection.client();
    let execute = async |sql: &str| client.batch_execute(sql).await.map_err(QueryError::from);
    let query = async |sql: &str| client.query_one(sql, &[]).await.map_err(QueryError::from);
    execute(LOCK).await?;
    execute("BEGIN").await?;
    let found = query(INSPECT).await?;
    if !found.get::<_, bool>("is_supported") {
        return Err(OpenError::Database(
            "it must be PostgreSQL 14 or later, with the encoding UTF8".into(),
        ));
    }
    // `IF NOT EXISTS` would still need the right to create, which a node may lack after the first
    // start.
    if !found.get::<_, bool>("has_schema") {
        execute("CREATE SCHEMA runbus").await?;
    }
    if !found.get::<_, bool>("has_version") {
        execute("CREATE TABLE runbus.version AS SELECT 0 AS number").await?;
    }
    let version: i32 = query("SELECT number FROM runbus.version").await?.get(0);
    for migration in MIGRATIONS.get(version as usize..).ok_or(OpenError::TooNew)? {
        execute(&format!("{migration}; UPDATE version SET number = number + 1")).await?;
    }
    Ok(execute("COMMIT").await?)
}

pub(super) async fn unlock(connection: &mut Connection) -> Result<(), QueryError> {
    connection.query(sql!(UNLOCK)).await.map(drop)
}

/// Logs what the server's settings mean for the promise that nothing acknowledged is lost.
pub(super) async fn report_durability(connection: &mut Connection) -> Result<(), QueryError> {
    let query = sql!(
        "SELECT current_setting('fsync') = 'on', current_setting('synchronous_standby_names') <> ''"
    );
    let row = connection.query(query).await?.remove(0);
    match (row.get(0), row.get(1)) {
        (false, _) => {
            tracing::error!("PostgreSQL has fsync = off: a power loss can lose acknowledged events")
        }
        (true, false) => tracing::info!(
            "PostgreSQL has no synchronous standby: a failover can lose acknowledged events"
        ),
        (true, true) => {
            tracing::info!("PostgreSQL waits for a synchronous standby at every commit")
        }
    }
    Ok(())
}

//! Bringing a database to the current layout, and saying how durable it is.

use super::pool::{Connection, Fault, sql};
use crate::OpenError;

const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// Nodes that start together take turns at this lock. The number spells `runbus`.
const BEGIN: &str = "BEGIN; SELECT pg_advisory_xact_lock(125823003293043)";
const CREATE: &str = "CREATE TABLE runbus.version AS SELECT 0 AS number";

/// Migrates, in one transaction.
pub(super) async fn migrate(connection: &Connection) -> Result<(), OpenError> {
    let client = connection.client();
    client.batch_execute(BEGIN).await.map_err(Fault::from)?;
    let looking = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'runbus'),
        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'runbus' AND tablename = 'version'),
        current_setting('server_version_num')::int >= 140000 AND current_setting('server_encoding') = 'UTF8'";
    let found = client.query_one(looking, &[]).await.map_err(Fault::from)?;
    if !found.get::<_, bool>(2) {
        return Err(OpenError::Database(
            "it must be PostgreSQL 14 or later, with the encoding UTF8".into(),
        ));
    }
    // Each of these needs a right that a node need not have once it is done.
    for (exists, create) in
        [(found.get::<_, bool>(0), "CREATE SCHEMA runbus"), (found.get(1), CREATE)]
    {
        if !exists {
            client.batch_execute(create).await.map_err(Fault::from)?;
        }
    }
    let version: i32 = client
        .query_one("SELECT number FROM runbus.version", &[])
        .await
        .map_err(Fault::from)?
        .get(0);
    for migration in MIGRATIONS.get(version as usize..).ok_or(OpenError::TooNew)? {
        let counted = format!("{migration}; UPDATE version SET number = number + 1");
        client.batch_execute(&counted).await.map_err(Fault::from)?;
    }
    Ok(client.batch_execute("COMMIT").await.map_err(Fault::from)?)
}

/// Logs what the server's settings mean for the promise that nothing acknowledged is lost.
pub(super) async fn report_durability(connection: &mut Connection) -> Result<(), Fault> {
    let asking = sql!(
        "SELECT current_setting('fsync') = 'on', current_setting('synchronous_standby_names') <> ''"
    );
    let row = connection.query(asking).await?.remove(0);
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

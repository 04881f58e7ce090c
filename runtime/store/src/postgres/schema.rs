//! Migrates a database to the current tables, and reports how durable it is.

use super::error::QueryError;
use super::pool::{Connection, Pool};
use super::statement::sql;
use crate::OpenError;

const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
];

pub(super) const VERSION: i64 = MIGRATIONS.len() as i64;

/// The advisory lock that a transaction holds while it migrates or converts, and that a node waits
/// for before it joins. The number spells `runbus`.
pub(super) const LOCK: i64 = 125_823_003_293_043;

/// A migration is tried again if another node was first, or if its connection was lost.
const ATTEMPTS: usize = 5;

const INSPECT: &str = "SELECT
    EXISTS (SELECT FROM pg_tables WHERE schemaname = 'runbus' AND tablename = 'version') AS has_version,
    current_setting('server_version_num')::int >= 140000 AND current_setting('server_encoding') = 'UTF8' AS is_supported";

/// `IF NOT EXISTS` would need the right to create a schema, even if an administrator has made it.
const CREATE: &str = "
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'runbus') THEN
        CREATE SCHEMA runbus;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'runbus' AND tablename = 'version') THEN
        CREATE TABLE runbus.version AS SELECT 0 AS number;
    END IF;";

/// Applies the missing migrations, all in one transaction.
pub(super) async fn migrate(pool: &Pool) -> Result<(), OpenError> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match try_migrating(&mut pool.connection().await?).await {
            Err(error) if error.is_transient() && attempts.next().is_some() => {}
            outcome => return outcome?,
        }
    }
}

/// The inner error says that this database cannot be used.
async fn try_migrating(connection: &mut Connection) -> Result<Result<(), OpenError>, QueryError> {
    let found = connection.query(sql!(INSPECT)).await?.remove(0);
    if !found.get::<_, bool>("is_supported") {
        let needs = "it must be PostgreSQL 14 or later, with the encoding UTF8";
        return Ok(Err(OpenError::Database(needs.into())));
    }
    let mut version = 0;
    if found.get("has_version") {
        version = connection.query(sql!("SELECT number FROM version")).await?[0].get::<_, i32>(0);
    }
    match MIGRATIONS.get(version as usize..) {
        None => Ok(Err(OpenError::TooNew)),
        Some([]) => Ok(Ok(())),
        Some(missing) => connection.run_script(&script(version, missing)).await.map(Ok),
    }
}

/// The version is raised only at the end. Under a publication, a table cannot be updated until a
/// migration has given it a primary key.
fn script(version: i32, missing: &[&str]) -> String {
    let missing = missing.join(";\n");
    format!(
        "SELECT pg_advisory_xact_lock({LOCK});
         DO $$ BEGIN
             {CREATE}
             IF (SELECT number FROM runbus.version) <> {version} THEN
                 RAISE 'another node has migrated the database' USING ERRCODE = 'serialization_failure';
             END IF;
         END $$;
         {missing};
         UPDATE version SET number = {VERSION}"
    )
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

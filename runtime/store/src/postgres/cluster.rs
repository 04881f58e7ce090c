//! The [`Cluster`] trait as queries. The module above explains the names of the tables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tokio_postgres::Row;
use uuid::Uuid;

use super::listener::Listener;
use super::pool::Pool;
use super::rows::{self, Columns, text};
use super::statement::{Statement, sql};
use super::{Postgres, QUERY_TIMEOUT, SHORT_TIMEOUT, read, sealing};
use crate::cluster::{
    Cluster, Member, Membership, NodeId, Reply, SlotLimit, SlotRequest, Tail, Wakeup,
};
use crate::{RunRecord, StoreError, ThreadKey};

/// One call of `tail` reads about this much in all, but at least the second amount of each run.
const TAIL_BYTES: usize = 8 << 20;
const MIN_TAIL_BYTES: usize = 32 << 10;

impl Postgres {
    /// Runs one statement, and turns its rows into the reply.
    fn ask<'a, T: 'a>(
        &'a self,
        pool: &'a Pool,
        statement: Statement<'a>,
        read: impl FnOnce(Vec<Row>) -> Result<T, StoreError> + Send + 'a,
    ) -> Reply<'a, T> {
        let asking = async move { read(pool.query(QUERY_TIMEOUT, statement).await?) };
        self.in_runtime(asking).inspect_err(log_if_lasting).boxed()
    }

    fn send_urgently<'a>(&'a self, statement: Statement<'a>) -> Reply<'a, ()> {
        let sending = self.urgent.query(SHORT_TIMEOUT, statement);
        self.in_runtime(async { Ok(sending.await.map(drop)?) }).boxed()
    }
}

/// A client is told only that the store has failed.
fn log_if_lasting(error: &StoreError) {
    if !error.is_transient() {
        tracing::error!(%error, "a query of the cluster failed");
    }
}

impl Cluster for Postgres {
    fn node(&self) -> NodeId {
        self.node.load(Relaxed)
    }

    fn leave(&self) -> Reply<'_, ()> {
        if self.has_left.is_cancelled() {
            return async { Ok(()) }.boxed();
        }
        self.has_left.cancel();
        self.send_urgently(self.giving_up_leases())
    }

    fn renew_lease(&self, agents: Vec<String>, is_draining: bool) -> Reply<'_, ()> {
        // A node that has failed to leave must let its lease run out, so that others take its
        // threads.
        if self.has_left.is_cancelled() {
            return async { Ok(()) }.boxed();
        }
        // A missing standby must not make a lease run out, so this update does not wait for any
        // disk.
        self.send_urgently(sql!(
            "UPDATE nodes SET beats = beats + 1, agents = $2, is_draining = $3
             WHERE id = $1 AND set_config('synchronous_commit', 'off', true) = 'off'",
            self.node(),
            agents,
            is_draining,
        ))
    }

    fn membership(&self) -> Reply<'_, Membership> {
        let query = sql!(
            "SELECT id, beats, agents, is_draining, is_polling, settings_version FROM meta LEFT JOIN nodes ON true ORDER BY id"
        );
        let reading = async {
            let rows = self.urgent.query(SHORT_TIMEOUT, query).await?;
            self.announcer.set_has_pollers(
                rows.iter().any(|row| row.get::<_, Option<bool>>("is_polling") == Some(true)),
            );
            let member = |row: &Row| {
                Some(Member {
                    node: row.get::<_, Option<i64>>("id")?,
                    renewals: row.get("beats"),
                    agents: row.get("agents"),
                    is_draining: row.get("is_draining"),
                })
            };
            let settings_version = rows.first().map_or(0, |row| row.count("settings_version"));
            Ok(Membership { members: rows.iter().filter_map(member).collect(), settings_version })
        };
        self.in_runtime(reading).boxed()
    }

    fn expel(&self, member: &Member) -> Reply<'_, ()> {
        self.ask(&self.readers, sql!("SELECT expel($1, $2)", member.node, member.renewals), |_| {
            Ok(())
        })
    }

    fn orphans(&self) -> Reply<'_, Vec<ThreadKey>> {
        // Nodes call this regularly, so it also removes messages that no node has collected.
        let query = sql!(
            "WITH stale AS (DELETE FROM letters WHERE sent_at < now() - interval '2 minutes')
             SELECT DISTINCT tenant, thread_id FROM runs WHERE ended_at IS NULL
                 AND NOT EXISTS (SELECT FROM homes WHERE (tenant, thread_id) = (runs.tenant, runs.thread_id))"
        );
        self.ask(&self.readers, query, |rows| {
            Ok(rows
                .iter()
                .map(|row| ThreadKey::new(row.text("tenant"), row.text("thread_id")))
                .collect())
        })
    }

    fn claim<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Option<NodeId>> {
        let query = sql!(
            "WITH held AS (SELECT node FROM homes WHERE tenant = $1 AND thread_id = $2), taken AS (
                 INSERT INTO homes SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT FROM held) ON CONFLICT DO NOTHING RETURNING node
             )
             SELECT node FROM held UNION ALL SELECT node FROM taken",
            text(&thread.tenant), text(&thread.thread_id), self.node(),
        );
        self.ask(&self.readers, query, |rows| Ok(rows.first().map(|row| row.get(0))))
    }

    fn owner<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Option<NodeId>> {
        let query = sql!(
            "SELECT node FROM homes WHERE tenant = $1 AND thread_id = $2",
            text(&thread.tenant),
            text(&thread.thread_id),
        );
        self.ask(&self.readers, query, |rows| Ok(rows.first().map(|row| row.get(0))))
    }

    fn open_runs_on<'a>(&'a self, thread: &'a ThreadKey) -> Reply<'a, Vec<RunRecord>> {
        let query = sql!(
            "SELECT * FROM records WHERE tenant = $1 AND thread_id = $2 AND ended_at IS NULL ORDER BY no",
            text(&thread.tenant),
            text(&thread.thread_id),
        );
        self.ask(&self.readers, query, |rows| rows.iter().map(rows::run).collect())
    }

    fn take_slot<'a>(
        &'a self,
        request: &'a SlotRequest<'a>,
    ) -> Reply<'a, Option<(SlotLimit, usize)>> {
        let &SlotRequest {
            run,
            agent,
            user,
            ref superseded,
            of_user,
            user_starts,
            of_tenant,
            of_agent,
            of_hub,
            has_tenants,
        } = request;
        let signed = |limit: usize| i64::try_from(limit).unwrap_or(i64::MAX);
        let query = sql!(
            "SELECT coalesce(
                 take_slot(($1::uuid, $2::text, $3::text, $4::text, $5::bigint)::slots, $6, $7, $8, $9, $10, $11),
                 CASE WHEN coalesce($12::bigint, $13::bigint) IS NOT NULL THEN users_limit_in_the_way($1, $2, $10, $6, $12, $13) END
             )",
            run.id,
            text(&run.thread.tenant),
            text(&run.thread.thread_id),
            agent.map(text),
            self.node(),
            superseded,
            of_tenant.map(signed),
            of_agent.map(signed),
            signed(of_hub),
            user.map(text),
            has_tenants,
            of_user.map(signed),
            user_starts.map(|starts| i64::from(starts.get())),
        );
        // The functions answer with the name of the limit. After a space comes the size of a share,
        // or the milliseconds until the next start.
        let limit_reached = move |refusal: &str| {
            let (kind, figure) = refusal.split_once(' ').unwrap_or((refusal, ""));
            let (limit, size) = match kind {
                "tenant" => (SlotLimit::TenantRuns, of_tenant),
                "agent" => (SlotLimit::AgentRuns, of_agent),
                "tenant_share" => (SlotLimit::TenantShare, figure.parse().ok()),
                "user_share" => (SlotLimit::UserShare, figure.parse().ok()),
                "user_runs" => (SlotLimit::UserRuns, of_user),
                "user_starts" => {
                    let wait = Duration::from_millis(figure.parse().unwrap_or(0));
                    (SlotLimit::UserStarts(wait), user_starts.map(|starts| starts.get() as usize))
                }
                _ => (SlotLimit::HubRuns, None),
            };
            (limit, size.unwrap_or(of_hub))
        };
        self.ask(&self.readers, query, move |rows| {
            Ok(rows[0].get::<_, Option<&str>>(0).map(limit_reached))
        })
    }

    fn active_runs<'a>(&'a self, tenant: &'a str, user: Option<&'a str>) -> Reply<'a, usize> {
        let query = sql!(
            "SELECT count(*) FROM slots WHERE tenant = $1
                 AND ($2::text IS NULL OR EXISTS (SELECT FROM runs WHERE id = slots.run AND owner = $2))",
            text(tenant), user.map(text),
        );
        self.ask(&self.readers, query, |rows| Ok(rows[0].count("count") as usize))
    }

    fn stored_bytes<'a>(&'a self, tenants: &'a [Arc<str>]) -> Reply<'a, Vec<u64>> {
        // The table `totals` counts a run's events only once it is closed.
        let query = sql!(
            "SELECT (
                 (SELECT coalesce(sum(bytes), 0) FROM totals WHERE tenant = name)
                 + (SELECT coalesce(sum(bytes), 0) FROM records WHERE tenant = name AND ended_at IS NULL)
             )::bigint AS bytes
             FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, place) ORDER BY place",
            tenants.iter().map(|tenant| text(tenant)).collect::<Vec<_>>(),
        );
        self.ask(&self.readers, query, |rows| {
            Ok(rows.iter().map(|row| row.count("bytes")).collect())
        })
    }

    fn tail(&self, positions: Vec<(Uuid, u64)>) -> Reply<'_, Vec<Tail>> {
        let bytes_each = (TAIL_BYTES / positions.len().max(1)).max(MIN_TAIL_BYTES) as i64;
        let (ids, afters): (Vec<Uuid>, Vec<i64>) =
            positions.into_iter().map(|(id, after)| (id, after.cast_signed())).unzip();
        // The view `records` would double this query's cost, and the batches tell the position too.
        let query = sql!(
            format!(
                "SELECT watched.id, greatest(runs.last_seq, next.last_seq, ahead) AS stored,
                     runs.id IS NULL OR ended_at IS NOT NULL AS is_closed, next.*
                 FROM unnest($1::uuid[], $2::bigint[]) WITH ORDINALITY AS watched (id, after, place)
                 LEFT JOIN runs USING (id) LEFT JOIN LATERAL ({}) AS next ON true
                 WHERE runs.id IS NULL OR ended_at IS NOT NULL OR next.last_seq IS NOT NULL ORDER BY place, next.last_seq",
                read::batches_of("runs.id", "after", "$3"),
            ),
            ids, afters, bytes_each,
        );
        let tail = |rows: &[Row]| {
            let batches = rows.iter().filter(|row| row.number("last_seq").is_some());
            Ok(Tail {
                run: rows[0].get("id"),
                last_seq: rows[rows.len() - 1].number("stored"),
                is_closed: rows[0].get("is_closed"),
                batches: batches.map(rows::batch).collect::<Result<_, _>>()?,
            })
        };
        self.ask(&self.urgent, query, move |rows| {
            let is_one_run =
                |one: &Row, next: &Row| one.get::<_, Uuid>("id") == next.get::<_, Uuid>("id");
            rows.chunk_by(is_one_run).map(tail).collect()
        })
    }

    fn send(&self, to: NodeId, body: Vec<u8>) -> Reply<'_, i64> {
        let query = sql!(
            "INSERT INTO letters (node, body) VALUES ($1, $2) RETURNING id, pg_notify('runbus_letters', node::text)",
            to,
            body,
        );
        let sending = async { self.readers.transact_once(QUERY_TIMEOUT, &[query]).await };
        self.in_runtime(async { Ok(sending.await?[0].get("id")) })
            .inspect_err(log_if_lasting)
            .boxed()
    }

    fn seal<'a>(&'a self, to: NodeId, secret: &'a [u8]) -> Reply<'a, Option<Vec<u8>>> {
        self.ask(&self.readers, sql!("SELECT public_key FROM nodes WHERE id = $1", to), |rows| {
            let sealed = rows.first().map(|row| sealing::seal(row.get(0), secret));
            sealed.transpose().map_err(StoreError::new)
        })
    }

    fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, StoreError> {
        self.key_pair.unseal(sealed).map_err(StoreError::new)
    }

    fn withdraw(&self, to: NodeId, message: i64) -> Reply<'_, bool> {
        let query =
            sql!("DELETE FROM letters WHERE node = $1 AND id = $2 RETURNING id", to, message);
        self.ask(&self.readers, query, |rows| Ok(!rows.is_empty()))
    }

    fn collect(&self) -> Reply<'_, Vec<Vec<u8>>> {
        // Only a node that still has its lease takes a message, so that senders can withdraw the
        // rest.
        let query = sql!(
            "DELETE FROM letters WHERE id IN (
                 SELECT letters.id FROM letters JOIN nodes ON nodes.id = node WHERE node = $1 ORDER BY letters.id LIMIT 64
             ) RETURNING body",
            self.node(),
        );
        self.ask(&self.urgent, query, |rows| Ok(rows.iter().map(|row| row.get(0)).collect()))
    }

    fn listen(&self, on_wakeup: Box<dyn Fn(Wakeup) + Send + Sync>) {
        let watchdog = self.watchdog.clone();
        let listening =
            Listener { watchdog, node: self.node.clone(), on_wakeup: on_wakeup.into() }.run();
        self.handle.spawn(self.has_closed.clone().run_until_cancelled_owned(listening));
    }
}

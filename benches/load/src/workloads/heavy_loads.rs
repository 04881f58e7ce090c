//! The loads of `overload`. Each keeps within all of the hub's limits on one request, and asks for
//! more than the hub can give.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Setup, gather};
use crate::connection::{Connection, Refused};
use crate::prose::{Prose, word};
use crate::target::Target;

/// The hub's `Retry-After`.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum HeavyLoad {
    /// 100 clients start runs with a photo of 15 MB.
    Inputs,
    /// 100 clients start runs with 8 MiB of numbers in `forwardedProps`.
    Numbers,
    /// 100 clients publish runs with 1 MB of state, and leave them open.
    States,
    /// 4 clients send 600 patches at a time to 1 MB of state. Half need repair, and half fail.
    Patches,
    /// 16 clients search among 10,000 threads, for prefixes that no thread has all of.
    Searches,
    /// The same, where the threads are so new that the searches must have them indexed first.
    Indexing,
    /// 4 clients import a thread of 8 MB.
    Imports,
    /// 500 clients ask for a run with an event of 8 MB, and read none of it.
    Readers,
}

pub struct Prepared {
    load: HeavyLoad,
    target: Target,
    clients: usize,
    body: Bytes,
}

impl HeavyLoad {
    /// Stores what the load needs, and makes its request's body.
    pub async fn prepare(self, setup: &Setup<'_>, target: Target) -> anyhow::Result<Prepared> {
        let mut connection = target.connect().await?;
        let (clients, body) = match self {
            Self::Inputs => {
                (setup.scaled(100), photo_input(setup.scaled(15_000_000)).to_string().into())
            }
            Self::Numbers => {
                let samples: Vec<_> = (0..setup.scaled(4 << 20)).map(|nth| nth % 10).collect();
                let input = json!({"messages": [], "forwardedProps": {"samples": samples}});
                (setup.scaled(100), input.to_string().into())
            }
            Self::States => (setup.scaled(100), state(setup).to_string().into()),
            Self::Patches => {
                for client in 0..4 {
                    publish(&mut connection, &format!("patched{client}"), &state(setup)).await?;
                }
                (4, patches().to_string().into())
            }
            Self::Searches | Self::Indexing => {
                fill_for_searches(&target, setup.scaled(10_000)).await?;
                if self == Self::Searches {
                    await_index(&mut target.connect().await?).await?;
                }
                (16, Bytes::new())
            }
            Self::Imports => {
                let mut prose = Prose::with_seed(1);
                for run in 0..40 {
                    let path = format!("/v1/threads/original/runs/run{run}/events");
                    let answer = whole_run(prose.text(setup.scaled(100_000))).to_string();
                    connection.request("POST", path, answer.as_bytes()).await?;
                }
                (4, connection.request("GET", "/v1/threads/original/export", b"").await?.freeze())
            }
            Self::Readers => {
                let answer = whole_run(Prose::with_seed(1).text(setup.scaled(8_000_000)));
                publish(&mut connection, "read", &answer).await?;
                (setup.scaled(500), Bytes::new())
            }
        };
        Ok(Prepared { load: self, target, clients, body })
    }
}

impl Prepared {
    /// Gives the number of requests that were served until `stop`.
    pub async fn run(self, stop: CancellationToken) -> anyhow::Result<usize> {
        let load = std::sync::Arc::new(self);
        let client = |client| {
            let load = load.clone();
            let stop = stop.clone();
            async move {
                let mut served = 0;
                stop.run_until_cancelled(load.repeat(client, &mut served)).await.transpose()?;
                anyhow::Ok(served)
            }
        };
        Ok(gather(JoinSet::from_iter((0..load.clients).map(client))).await?.into_iter().sum())
    }

    async fn repeat(&self, client: usize, served: &mut usize) -> anyhow::Result<()> {
        let mut connection = self.target.connect().await?;
        for nth in 0_usize.. {
            match self.request(&mut connection, client, nth).await {
                Ok(()) => *served += 1,
                Err(error) if is_unavailable(&error) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    connection = self.target.connect().await?;
                    continue;
                }
                Err(error) => return Err(error),
            }
            if self.load == HeavyLoad::Readers {
                std::future::pending::<()>().await;
            }
        }
        Ok(())
    }

    async fn request(
        &self,
        connection: &mut Connection,
        client: usize,
        nth: usize,
    ) -> anyhow::Result<()> {
        let (method, path) = match self.load {
            HeavyLoad::Inputs | HeavyLoad::Numbers => ("POST", "/".into()),
            HeavyLoad::States => ("POST", events_path(&format!("state{client}-{nth}"))),
            HeavyLoad::Patches => ("POST", events_path(&format!("patched{client}"))),
            HeavyLoad::Searches | HeavyLoad::Indexing => {
                let prefixes = (30..50).map(|rank| word(rank)[..3].to_owned());
                ("GET", format!("/v1/threads?search={}", Vec::from_iter(prefixes).join("+")))
            }
            HeavyLoad::Imports => ("POST", format!("/v1/threads?threadId=copy{client}-{nth}")),
            HeavyLoad::Readers => return connection.stream("GET", events_path("read"), b"").await,
        };
        connection.request(method, path, &self.body).await.map(drop)
    }
}

fn is_unavailable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Refused { status: 503, .. }))
}

async fn await_index(connection: &mut Connection) -> anyhow::Result<()> {
    loop {
        match connection.request("GET", "/v1/threads?search=anything", b"").await {
            Err(error) if is_unavailable(&error) => {}
            result => return result.map(drop),
        }
    }
}

fn events_path(thread: &str) -> String {
    format!("/v1/threads/{thread}/runs/run/events")
}

async fn publish(connection: &mut Connection, thread: &str, items: &Value) -> anyhow::Result<()> {
    connection.request("POST", events_path(thread), items.to_string().as_bytes()).await.map(drop)
}

fn whole_run(text: String) -> Value {
    json!([{"hook": "text", "delta": text}, {"hook": "done"}])
}

fn photo_input(bytes: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let data: String =
        std::iter::repeat_with(|| random.alphanumeric()).take(bytes / 4 * 4).collect();
    let photo = json!({"type": "image", "source": {"type": "data", "mimeType": "image/jpeg", "value": data}});
    let content = json!([{"type": "text", "text": "What is this?"}, photo]);
    json!({"protocolVersion": "1.0", "messages": [{"role": "user", "content": content}]})
}

fn state(setup: &Setup<'_>) -> Value {
    let mut prose = Prose::with_seed(1);
    let row = |id| json!({"id": id, "title": format!("Row {id}"), "body": prose.text(70)});
    let rows: Vec<Value> = (0..setup.scaled(9000)).map(row).collect();
    json!({"hook": "state", "state": {"count": 0, "rows": rows}})
}

fn patches() -> Value {
    let patch = |nth: usize| {
        let operations = if nth.is_multiple_of(2) {
            json!([{"op": "replace", "path": "/new", "value": nth}, {"op": "remove", "path": "/new"}])
        } else {
            json!([{"op": "replace", "path": "/count", "value": nth}, {"op": "test", "path": "/count", "value": -1}])
        };
        json!({"type": "STATE_DELTA", "delta": operations})
    };
    (0..600).map(patch).collect()
}

async fn fill_for_searches(target: &Target, threads: usize) -> anyhow::Result<()> {
    const CREATORS: usize = 64;
    let create = |target: Target, first| async move {
        let mut connection = target.connect().await?;
        for number in (first..threads).step_by(CREATORS) {
            let answer = whole_run(Prose::with_seed(number as u64).text(1000));
            publish(&mut connection, &format!("thread{number}"), &answer).await?;
        }
        anyhow::Ok(())
    };
    let creators = (0..CREATORS).map(|first| create(target.clone(), first));
    gather(JoinSet::from_iter(creators)).await.map(drop)
}

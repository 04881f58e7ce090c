//! What the tests share: a hub process, a scripted agent, a viewer, and event builders.

mod collector;
pub mod database;
pub mod events;
mod gated;
pub mod pooler;
mod process;
#[allow(dead_code, reason = "the store's tests use the rest")]
pub mod proxy;
mod tab;
mod upstream;
mod viewer;
mod worker;

use std::time::{Duration, Instant};

pub use collector::Collector;
pub use gated::gated;
pub use process::{HubProcess, Reply, TOKEN, runbus};
use serde_json::{Value, json};
pub use tab::{Tab, texts};
pub use upstream::Upstream;
pub use viewer::{Seen, Viewer};
pub use worker::Worker;

/// How long a test waits for something that should happen. It bounds a failure, and times nothing.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Asks `probe` until it says yes.
pub async fn eventually(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !probe().await {
        assert!(Instant::now() < deadline, "it never came to pass that {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A hub whose agent `default` is a scripted endpoint, with these further settings.
pub async fn relay(settings: &str) -> (HubProcess, Upstream) {
    let upstream = Upstream::start().await;
    (HubProcess::start(&upstream.table("default", settings)), upstream)
}

/// One run of the agent `default`, which starts, sends `events` or else finishes, and hangs up.
/// Gives the input that the agent got, and what the caller saw.
pub async fn exchange(
    hub: &HubProcess,
    upstream: &mut Upstream,
    credential: &str,
    request: &Value,
    events: Vec<Value>,
) -> (Value, Seen) {
    let viewer = Viewer::of(hub.request(credential, "POST", "/", request)).await;
    let call = upstream.next().await;
    let ending = events.is_empty().then(|| call.finished());
    call.send([call.started()].into_iter().chain(events).chain(ending));
    let input = call.input.clone();
    drop(call);
    (input, viewer.all().await)
}

pub const JWT_SECRET: &str = "a-shared-secret-of-thirty-two-bytes";

/// The Unix time, this many seconds from now.
pub fn in_seconds(seconds: i64) -> i64 {
    jiff::Timestamp::now().as_second() + seconds
}

/// A JWT for `ada` of `acme` that lasts ten minutes, unless `claims` say otherwise. `null` removes
/// one.
pub fn jwt(claims: Value) -> String {
    let mut claims =
        events::with(json!({"tenant": "acme", "sub": "ada", "exp": in_seconds(600)}), claims);
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    jwt_with(JWT_SECRET, &claims)
}

/// A JWT with just these claims.
pub fn jwt_with(secret: &str, claims: &Value) -> String {
    let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&jsonwebtoken::Header::default(), claims, &key).unwrap()
}

/// The config file's table that admits the users of `tenant`, whose JWTs [`jwt`] makes.
pub fn users_of(tenant: &str) -> String {
    format!("[tenants.{tenant}.jwt]\nsecret = \"{JWT_SECRET}\"\n")
}

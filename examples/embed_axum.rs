//! An AG-UI endpoint in an axum app. A subscription's frames are already SSE.
//!
//! ```sh
//! curl -N 127.0.0.1:8080/agent -d '{"messages":[{"role":"user","content":"Hi"}]}'
//! ```

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use futures::TryStreamExt;
use runbus::{Hub, HubError, RunRequest, Sqlite};

async fn run(
    State(hub): State<Hub>,
    input: Bytes,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let run =
        hub.start_run("echo", RunRequest::from_json(input)).await.map_err(|error| match error {
            HubError::InvalidInput(problem) => (StatusCode::BAD_REQUEST, problem),
            other => (StatusCode::SERVICE_UNAVAILABLE, other.to_string()),
        })?;
    let body = Body::from_stream(run.subscription.map_ok(|frames| frames.bytes().clone()));
    Ok(([("content-type", "text/event-stream")], body))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hub = Hub::builder(Sqlite::temporary()?).agent("echo", runbus::demo::echo()).start()?;
    let app = axum::Router::new().route("/agent", post(run)).with_state(hub);
    Ok(axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?)
}

//! Getting a stream's bytes from a file, from stdin or from a live agent.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use runbus_client::reqwest::Response;
use runbus_client::{Error, RunAgentInput};
use tokio::time::{Instant, timeout_at};

use crate::commands::remote::Remote;

/// The limit on a stream's size. It is read whole, since its format is told from all of it.
const MAX_BYTES: usize = 512 << 20;

/// Reads a file, or stdin if `path` is `-`.
pub fn read(path: &str) -> anyhow::Result<Bytes> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(&bytes)?;
    Ok(bytes.into())
}

/// Whether `remote` is a hub's record of a run or a thread, and not an agent to be run.
pub fn is_replay(remote: &Remote) -> bool {
    remote.url().path().contains("/v1/threads/") && remote.url().path().ends_with("/events")
}

/// Returns the body with which `remote` answers `input`, and why that body broke off, if it did.
pub async fn download(
    remote: &mut Remote,
    input: &RunAgentInput,
    wants_protobuf: bool,
    timeout: Duration,
) -> anyhow::Result<(Bytes, Option<String>)> {
    let deadline = Instant::now() + timeout;
    let too_slow = format!("it did not end within {} s (see --timeout)", timeout.as_secs());
    let request = async |remote: &Remote| match (is_replay(remote), wants_protobuf) {
        (true, _) => remote.get(remote.url().clone(), 2 * timeout).await,
        (false, true) => remote.agent()?.with_protobuf().post(input.clone()).await,
        (false, false) => remote.agent()?.post(input.clone()).await,
    };
    let response =
        timeout_at(deadline, remote.ask(request)).await.ok().context(too_slow.clone())?;
    let mut response: Response = response.map_err(|error| remote.explain(error))?;
    let mut body = Vec::new();
    let cut_off_by = loop {
        match timeout_at(deadline, response.chunk()).await {
            Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
            Ok(Ok(None)) => break None,
            Ok(Err(error)) => break Some(remote.explain(Error::from(error)).to_string()),
            Err(_) => break Some(too_slow),
        }
        check_size(&body)?;
    };
    Ok((body.into(), cut_off_by))
}

fn check_size(bytes: &[u8]) -> anyhow::Result<()> {
    if bytes.len() > MAX_BYTES {
        bail!("it is larger than the limit of {} MiB", MAX_BYTES >> 20);
    }
    Ok(())
}

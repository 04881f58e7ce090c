//! Reading a program's output, through a pipe that its children may hold open after its exit.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::log::Log;

const CHUNK_BYTES: usize = 32 << 10;
/// The size of a read from a process that has flooded the log. A whole chunk of short lines would
/// keep other runs waiting for too long.
const FLOOD_CHUNK_BYTES: usize = 2 << 10;
/// How long in all, and for how many bytes, the children of a process that has exited are waited
/// for. One of them may be a filter such as `tee`, with the process's last output still in it.
const CHILDREN_WAIT: Duration = Duration::from_millis(250);
const CHILDREN_BYTES: usize = 1 << 20;

/// A process's stdout or stderr. It ends soon after the process, with all that the process wrote.
pub struct Pipe<R> {
    reader: R,
    buffer: BytesMut,
    chunk_bytes: usize,
    has_exited: CancellationToken,
    rest: Option<Rest>,
}

/// What remains to be read after the exit.
#[derive(Clone, Copy)]
struct Rest {
    /// The bytes that were in the pipe at the exit. No deadline applies to them.
    own_bytes: usize,
    children_bytes: usize,
    children_wait: Duration,
}

impl<R: AsyncRead + AsFd + Unpin> Pipe<R> {
    /// The pipe of a process at whose exit `has_exited` is cancelled.
    pub fn new(reader: R, has_exited: CancellationToken) -> Self {
        Self { reader, buffer: BytesMut::new(), chunk_bytes: CHUNK_BYTES, has_exited, rest: None }
    }

    /// Sends everything to `log`.
    pub async fn copy_to(mut self, mut log: Log) {
        while let Ok(Some(chunk)) = self.next().await {
            log.push(&chunk);
            self.pace(&log).await;
        }
    }

    /// Makes a process that floods `log` wait. What is left after its exit is read at once.
    pub async fn pace(&mut self, log: &Log) {
        if let Some(pause) = log.pause() {
            self.chunk_bytes = FLOOD_CHUNK_BYTES;
            let _ = timeout(pause, self.has_exited.cancelled()).await;
        }
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        // A pipe that is never empty must not starve the other runs on this OS thread.
        tokio::task::yield_now().await;
        let has_exited = self.has_exited.clone();
        let rest = match self.rest {
            Some(rest) => rest,
            None => tokio::select! {
                biased;
                () = has_exited.cancelled() => self.rest_at_exit()?,
                chunk = self.read() => return chunk,
            },
        };
        self.read_rest(rest).await
    }

    fn rest_at_exit(&self) -> io::Result<Rest> {
        let waiting = rustix::io::ioctl_fionread(&self.reader)?;
        Ok(Rest {
            own_bytes: waiting.try_into().map_err(io::Error::other)?,
            children_bytes: CHILDREN_BYTES,
            children_wait: CHILDREN_WAIT,
        })
    }

    async fn read_rest(&mut self, mut rest: Rest) -> io::Result<Option<Bytes>> {
        let length = |chunk: &Option<Bytes>| chunk.as_ref().map_or(0, Bytes::len);
        let mut chunk = None;
        if rest.own_bytes > 0 {
            chunk = self.read().await?;
            rest.own_bytes = rest.own_bytes.saturating_sub(length(&chunk));
        } else if rest.children_bytes > 0 && !rest.children_wait.is_zero() {
            let began = Instant::now();
            chunk = timeout(rest.children_wait, self.read()).await.unwrap_or(Ok(None))?;
            rest.children_wait = rest.children_wait.saturating_sub(began.elapsed());
            rest.children_bytes = rest.children_bytes.saturating_sub(length(&chunk));
        }
        self.rest = Some(rest);
        Ok(chunk)
    }

    async fn read(&mut self) -> io::Result<Option<Bytes>> {
        if self.buffer.capacity() == 0 {
            self.buffer.reserve(self.chunk_bytes);
        }
        let read = self.reader.read_buf(&mut (&mut self.buffer).limit(self.chunk_bytes)).await?;
        Ok((read > 0).then(|| self.buffer.split().freeze()))
    }
}

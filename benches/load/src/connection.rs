//! One HTTP/1.1 connection, with no task, channel or allocation for a request.
//!
//! The load shares its cores with the hub, so the CPU time that a general-purpose client spends
//! would lower the hub's figures.

use std::fmt::Display;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use bytes::{Buf, BytesMut};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A read's buffer starts at the first size, and grows up to the second while reads keep filling
/// it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 128 << 10;

const MAX_COPIED_BYTES: usize = 256 << 10;
/// The limit on a response that is read whole.
const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{request} was answered with {status} {answer:.300}")]
pub struct Refused {
    request: String,
    pub status: u16,
    answer: String,
}

/// Where requests go, and what they all have in common.
#[derive(Clone)]
pub struct Destination {
    pub addresses: Arc<[SocketAddr]>,
    /// What goes in front of every path.
    pub prefix: Arc<str>,
    /// The header lines that every request has.
    pub headers: Arc<str>,
}

pub struct Connection {
    socket: TcpStream,
    /// Whether the last response said `Connection: close`, as a proxy's does now and then.
    must_reconnect: bool,
    destination: Destination,
    request: Vec<u8>,
    unread: BytesMut,
    read_bytes: usize,
    body: Body,
}

/// What is left of a response's body.
#[derive(Clone, Copy)]
enum Body {
    Bytes(usize),
    ChunkSize,
    Chunk(usize),
    ChunkEnd { is_last: bool },
}

async fn connect(addresses: &[SocketAddr]) -> anyhow::Result<TcpStream> {
    let socket = TcpStream::connect(addresses).await;
    let socket = socket.with_context(|| format!("cannot connect to {}", addresses[0]))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

impl Connection {
    pub async fn open(destination: &Destination) -> anyhow::Result<Self> {
        Ok(Self {
            socket: connect(&destination.addresses).await?,
            must_reconnect: false,
            destination: destination.clone(),
            request: Vec::new(),
            unread: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            body: Body::Bytes(0),
        })
    }

    /// Closes the socket with a TCP reset, as happens to a client whose network has dropped it.
    pub fn reset(self) -> std::io::Result<()> {
        self.socket.set_zero_linger()
    }

    /// Asks for an event stream, which [`Self::read`] then gives.
    pub async fn stream(
        &mut self,
        method: &str,
        path: impl Display,
        json: &[u8],
    ) -> anyhow::Result<()> {
        self.send(method, path, "accept: text/event-stream\r\n", json).await
    }

    /// Makes a request, and reads up to the body of its answer. Any status but 2xx is an error.
    async fn send(
        &mut self,
        method: &str,
        path: impl Display,
        accept: &str,
        json: &[u8],
    ) -> anyhow::Result<()> {
        if std::mem::take(&mut self.must_reconnect) {
            self.socket = connect(&self.destination.addresses).await?;
        }
        let Destination { prefix, headers, .. } = &self.destination;
        self.request.clear();
        write!(self.request, "{method} {prefix}{path} HTTP/1.1\r\n{headers}{accept}")?;
        if !json.is_empty() {
            let length = json.len();
            write!(self.request, "content-type: application/json\r\ncontent-length: {length}\r\n")?;
        }
        self.request.extend_from_slice(b"\r\n");
        // A small request goes in one write, and a large body is not copied.
        let (copied, rest) = json.split_at(json.len().min(MAX_COPIED_BYTES));
        self.request.extend_from_slice(copied);
        self.socket.write_all(&self.request).await?;
        self.socket.write_all(rest).await?;
        let status = loop {
            self.fill().await.with_context(|| format!("{method} {path} got no answer"))?;
            if let Some(status) = self.take_head()? {
                break status;
            }
        };
        if !(200..300).contains(&status) {
            let answer = String::from_utf8_lossy(&self.read_to_end().await?).into_owned();
            return Err(Refused { request: format!("{method} {path}"), status, answer }.into());
        }
        Ok(())
    }

    /// Makes a request, and gives the whole body of its answer.
    pub async fn request(
        &mut self,
        method: &str,
        path: impl Display,
        json: &[u8],
    ) -> anyhow::Result<BytesMut> {
        self.send(method, path, "", json).await?;
        self.read_to_end().await
    }

    pub async fn get_json<T: serde::de::DeserializeOwned>(
        &mut self,
        path: &str,
    ) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.request("GET", path, b"").await?)?)
    }

    /// Reads the body through the piece in which `text` ends.
    pub async fn read_past(&mut self, text: &str) -> anyhow::Result<()> {
        let mut unmatched = Vec::new();
        while memchr::memmem::find(&unmatched, text.as_bytes()).is_none() {
            let piece = self.read().await?;
            unmatched.drain(..unmatched.len().saturating_sub(text.len()));
            unmatched.extend(piece.with_context(|| format!("a stream ended without {text}"))?);
        }
        Ok(())
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn read(&mut self) -> anyhow::Result<Option<BytesMut>> {
        loop {
            let available = self.unread.len();
            match &mut self.body {
                Body::Bytes(0) => return Ok(None),
                Body::Chunk(0) => self.body = Body::ChunkEnd { is_last: false },
                Body::Bytes(left) | Body::Chunk(left) if available > 0 => {
                    let piece = self.unread.split_to(available.min(*left));
                    *left -= piece.len();
                    return Ok(Some(piece));
                }
                Body::ChunkEnd { is_last } if available >= 2 => {
                    self.unread.advance(2);
                    self.body = if *is_last { Body::Bytes(0) } else { Body::ChunkSize };
                }
                Body::ChunkSize => {
                    if !self.take_chunk_size()? {
                        self.fill().await?;
                    }
                }
                _ => self.fill().await?,
            }
        }
    }

    async fn read_to_end(&mut self) -> anyhow::Result<BytesMut> {
        let mut body = BytesMut::new();
        while let Some(piece) = self.read().await? {
            body.unsplit(piece);
            ensure!(body.len() <= MAX_BODY_BYTES, "an answer has more than 16 MiB");
        }
        Ok(body)
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        self.unread.reserve(self.read_bytes);
        let read = self.socket.read_buf(&mut self.unread).await?;
        ensure!(read > 0, "the server closed the connection");
        self.read_bytes = self.read_bytes.max(2 * read).min(MAX_READ_BYTES);
        Ok(())
    }

    /// Gives the status, if the whole head has come.
    fn take_head(&mut self) -> anyhow::Result<Option<u16>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut headers);
        let parsed = head.parse(&self.unread).context("the answer is not HTTP/1.1")?;
        let Status::Complete(length) = parsed else { return Ok(None) };
        // With neither header, a body lasts as long as the connection.
        self.body = Body::Bytes(if head.code == Some(204) { 0 } else { usize::MAX });
        for header in head.headers.iter() {
            if header.name.eq_ignore_ascii_case("content-length") {
                self.body = Body::Bytes(std::str::from_utf8(header.value)?.parse()?);
            } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
                self.body = Body::ChunkSize;
            } else if header.name.eq_ignore_ascii_case("connection") {
                self.must_reconnect = header.value.eq_ignore_ascii_case(b"close");
            }
        }
        let status = head.code;
        self.unread.advance(length);
        Ok(status)
    }

    /// Returns whether the whole line with the chunk's size had come.
    fn take_chunk_size(&mut self) -> anyhow::Result<bool> {
        let parsed = httparse::parse_chunk_size(&self.unread).map_err(|error| anyhow!(error))?;
        let Status::Complete((length, size)) = parsed else { return Ok(false) };
        self.unread.advance(length);
        self.body = match usize::try_from(size)? {
            0 => Body::ChunkEnd { is_last: true },
            size => Body::Chunk(size),
        };
        Ok(true)
    }
}

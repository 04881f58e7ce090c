//! One HTTP/1.1 connection, with no task, channel or allocation for a request.
//!
//! The load shares its cores with the hub, so what a general client spent would be taken from the result.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, BytesMut};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::peer::Dialect;
use super::process::Process;

/// The room that a read is given at first, and the most that it grows to while reads fill it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 128 << 10;

/// A server, and who to be there.
#[derive(Clone)]
pub struct Target {
    pub address: SocketAddr,
    pub token: Arc<str>,
    pub dialect: Dialect,
    /// Known if the bench started it.
    pub process: Option<Process>,
}

pub struct Connection {
    socket: TcpStream,
    /// The headers that every request has.
    headers: String,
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

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let Self { address, token, .. } = self;
        let socket = TcpStream::connect(address).await.context("cannot connect to the server")?;
        socket.set_nodelay(true)?;
        Ok(Connection {
            socket,
            headers: format!("host: {address}\r\nauthorization: Bearer {token}\r\n"),
            request: Vec::new(),
            unread: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            body: Body::Bytes(0),
        })
    }
}

impl Connection {
    /// Makes a request, and reads up to the body of its answer. Any status but 2xx is an error.
    pub async fn send(
        &mut self,
        method: &str,
        path: impl std::fmt::Display,
        json: &[u8],
    ) -> anyhow::Result<()> {
        self.request.clear();
        write!(self.request, "{method} {path} HTTP/1.1\r\n{}", self.headers)?;
        if !json.is_empty() {
            let length = json.len();
            write!(self.request, "content-type: application/json\r\ncontent-length: {length}\r\n")?;
        }
        self.request.extend_from_slice(b"\r\n");
        self.request.extend_from_slice(json);
        self.socket.write_all(&self.request).await?;
        let status = loop {
            self.fill().await?;
            if let Some(status) = self.take_head()? {
                break status;
            }
        };
        if !(200..300).contains(&status) {
            let answer = self.read_to_end().await?;
            bail!("{method} {path} was answered with {status} {}", answer.escape_ascii());
        }
        Ok(())
    }

    /// Makes a request, and gives the whole body of its answer.
    pub async fn ask(
        &mut self,
        method: &str,
        path: impl std::fmt::Display,
        json: &[u8],
    ) -> anyhow::Result<BytesMut> {
        self.send(method, path, json).await?;
        self.read_to_end().await
    }

    pub async fn get_json<T: serde::de::DeserializeOwned>(
        &mut self,
        path: &str,
    ) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.ask("GET", path, b"").await?)?)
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

    pub async fn read_to_end(&mut self) -> anyhow::Result<BytesMut> {
        let mut body = BytesMut::new();
        while let Some(piece) = self.read().await? {
            body.unsplit(piece);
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
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(length) = head.parse(&self.unread)? else { return Ok(None) };
        self.body = Body::Bytes(0);
        for header in head.headers.iter() {
            if header.name.eq_ignore_ascii_case("content-length") {
                self.body = Body::Bytes(std::str::from_utf8(header.value)?.parse()?);
            } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
                self.body = Body::ChunkSize;
            }
        }
        let status = head.code;
        self.unread.advance(length);
        Ok(status)
    }

    /// Says whether the line with the size had come.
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

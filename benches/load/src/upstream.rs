//! An AG-UI endpoint that emits a script, for a hub to relay.

use std::ops::Range;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::script::Script;

const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";

pub struct Upstream(TcpListener);

/// The answer to one run's request. Keep it until the run has ended: the request is left unread, so
/// dropping it resets the connection.
pub struct Answer(TcpStream);

impl Upstream {
    pub async fn bind() -> std::io::Result<Self> {
        TcpListener::bind("127.0.0.1:0").await.map(Self)
    }

    /// The line of a config file that makes it the agent `name`.
    pub fn config(&self, name: &str) -> std::io::Result<String> {
        Ok(format!("agents.{name} = {{ kind = 'upstream', url = '{}' }}\n", self.url()?))
    }

    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("http://{}/", self.0.local_addr()?))
    }

    pub async fn accept_connection(&self) -> std::io::Result<TcpStream> {
        let (socket, _) = self.0.accept().await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    pub async fn accept(&self) -> std::io::Result<Answer> {
        let mut socket = self.accept_connection().await?;
        // An answer may not come before its request has begun.
        socket.read_u8().await?;
        socket.write_all(HEAD).await?;
        Ok(Answer(socket))
    }

    /// Reads the next request to its end, as a real agent does, and only then begins to answer.
    pub async fn accept_whole_request(&self) -> std::io::Result<Answer> {
        let mut socket = BufReader::new(self.accept_connection().await?);
        read_request(&mut socket).await?;
        let mut socket = socket.into_inner();
        socket.write_all(HEAD).await?;
        Ok(Answer(socket))
    }
}

/// Gives the body of the next request, or `None` if the connection has been closed.
pub async fn read_request(socket: &mut BufReader<TcpStream>) -> std::io::Result<Option<Vec<u8>>> {
    let mut length = None;
    let mut line = String::new();
    while socket.read_line(&mut line).await? > "\r\n".len() {
        if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = Some(value.trim().parse().map_err(std::io::Error::other)?);
        }
        line.clear();
    }
    let Some(length) = length else { return Ok(None) };
    let mut body = vec![0; length];
    socket.read_exact(&mut body).await?;
    Ok(Some(body))
}

impl Answer {
    pub async fn send_frames(&mut self, frames: &str) -> std::io::Result<()> {
        self.0.write_all(frames.as_bytes()).await
    }

    /// Sends these events, and ends the answer if the script's last event is among them.
    pub async fn send(&mut self, script: &Script, events: Range<usize>) -> std::io::Result<()> {
        let bytes = script.bytes_of(events.start)..script.bytes_of(events.end);
        self.0.write_all(&script.frames()[bytes]).await?;
        if events.end == script.len() {
            self.0.shutdown().await?;
        }
        Ok(())
    }
}

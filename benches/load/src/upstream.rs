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
        let address = self.0.local_addr()?;
        Ok(format!("agents.{name} = {{ kind = 'upstream', url = 'http://{address}/' }}\n"))
    }

    pub async fn accept(&self) -> std::io::Result<Answer> {
        let (mut socket, _) = self.0.accept().await?;
        socket.set_nodelay(true)?;
        // An answer may not come before its request has begun.
        socket.read_u8().await?;
        socket.write_all(HEAD).await?;
        Ok(Answer(socket))
    }

    /// Reads the next request to its end, as a real agent does, and only then begins to answer.
    pub async fn accept_whole_request(&self) -> std::io::Result<Answer> {
        let mut socket = BufReader::new(self.0.accept().await?.0);
        let mut length = 0;
        let mut line = String::new();
        while socket.read_line(&mut line).await? > "\r\n".len() {
            if let Some(value) = line.strip_prefix("content-length:") {
                length = value.trim().parse().map_err(std::io::Error::other)?;
            }
            line.clear();
        }
        socket.read_exact(&mut vec![0; length]).await?;
        let mut socket = socket.into_inner();
        socket.set_nodelay(true)?;
        socket.write_all(HEAD).await?;
        Ok(Answer(socket))
    }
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

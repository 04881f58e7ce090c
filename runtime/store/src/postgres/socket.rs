//! Opens a socket to the database, and notes when it last carried a byte.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::io::{InspectReader, InspectWriter};

use super::address::{Address, Host};

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// One place where a host may be listening.
#[derive(Clone, PartialEq)]
pub(super) enum Endpoint {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// When a socket last read or wrote something.
#[derive(Clone)]
pub(super) struct Traffic(Arc<Mutex<Instant>>);

impl Traffic {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn last(&self) -> Instant {
        *self.0.lock()
    }

    fn meter(&self, socket: impl Socket + 'static) -> Box<dyn Socket> {
        let last = self.0.clone();
        let note = move |_: &[u8]| *last.lock() = Instant::now();
        Box::new(InspectReader::new(InspectWriter::new(socket, note.clone()), note))
    }
}

pub(super) async fn look_up(host: &Host) -> io::Result<Vec<Endpoint>> {
    let Host { name, ip, port } = host;
    Ok(match ip {
        Some(ip) => vec![Endpoint::Tcp((*ip, *port).into())],
        None if host.is_directory() => {
            vec![Endpoint::Unix(format!("{name}/.s.PGSQL.{port}").into())]
        }
        None => tokio::net::lookup_host((&**name, *port)).await?.map(Endpoint::Tcp).collect(),
    })
}

pub(super) async fn open(
    endpoint: &Endpoint,
    address: &Address,
    traffic: &Traffic,
) -> io::Result<impl Socket + use<>> {
    match endpoint {
        Endpoint::Tcp(peer) => {
            let stream = TcpStream::connect(peer).await?;
            stream.set_nodelay(true)?;
            configure(&SockRef::from(&stream), address)?;
            Ok(traffic.meter(stream))
        }
        #[cfg(unix)]
        Endpoint::Unix(path) => Ok(traffic.meter(tokio::net::UnixStream::connect(path).await?)),
        #[cfg(not(unix))]
        Endpoint::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn configure(socket: &SockRef<'_>, address: &Address) -> io::Result<()> {
    if let Some(keepalive) = &address.keepalive {
        socket.set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    {
        // If the kernel took megabytes at once, a slow upload would look like silence. Some
        // sandboxes lack the option.
        const UNSENT_BYTES: u32 = 256 << 10;
        let _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
        if address.tcp_user_timeout.is_some() {
            socket.set_tcp_user_timeout(address.tcp_user_timeout)?;
        }
    }
    Ok(())
}

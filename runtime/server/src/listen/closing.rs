//! Stops listening without breaking a connection.
//!
//! Closing a listener resets the connections that wait to be accepted. A balancer has sent its
//! request on those already, so it cannot try another node, and answers 502. A connection that is
//! refused does no such harm.

use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use actix_web::dev::ServerHandle;
use socket2::SockRef;
use tokio::sync::oneshot;

/// The time for handshakes that are under way to end, and for their requests to be read.
const SETTLING_TIME: Duration = Duration::from_millis(200);

/// Has new connections refused, while the server goes on serving those that it has.
pub(super) async fn stop_listening(listener: &TcpListener, server: &ServerHandle) {
    let socket = SockRef::from(listener);
    ignore_new_connections(&socket);
    sleep(SETTLING_TIME).await;
    server.pause().await;
    // Not every system can shut a listener down, and a paused one would keep its clients waiting.
    if socket.shutdown(Shutdown::Both).is_err() {
        server.resume().await;
    }
}

/// Has the kernel drop each packet that opens a connection. Its sender tries again after a second,
/// and is then refused.
#[cfg(target_os = "linux")]
fn ignore_new_connections(socket: &SockRef<'_>) {
    use socket2::SockFilter;

    // These are instructions of classic BPF, which is given each packet from its TCP header on.
    const LOAD_BYTE: u16 = 0x30;
    const SKIP_BY_BITS: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const FLAGS_AT: u32 = 13;
    const SYN: u32 = 0x02;
    let _ = socket.attach_filter(&[
        SockFilter::new(LOAD_BYTE, 0, 0, FLAGS_AT),
        SockFilter::new(SKIP_BY_BITS, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ]);
}

#[cfg(not(target_os = "linux"))]
fn ignore_new_connections(_: &SockRef<'_>) {}

/// The caller may have no runtime with timers.
async fn sleep(time: Duration) {
    let (done, waiting) = oneshot::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(time);
        drop(done);
    });
    let _ = waiting.await;
}

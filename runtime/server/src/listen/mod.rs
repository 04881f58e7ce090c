//! A whole server: the routes on a socket, with CORS and graceful shutdown.

mod closing;
mod connections;
mod cors;

use std::any::Any;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::time::Duration;

use actix_web::dev::{ServerHandle, Service};
use actix_web::middleware::{Condition, from_fn};
use actix_web::{App, HttpServer, web};
use connections::OpenConnections;
use futures::TryFutureExt;
use runbus_bus::Hub;
use socket2::SockRef;
use tokio::sync::oneshot;

use crate::api::Api;
use crate::error::ApiError;

/// How long viewers get to read what is left once all runs have ended.
const LAST_READ_SECONDS: u64 = 3;
/// How many connections may wait to be accepted. With the standard library's 128, a burst of
/// viewers would have to try again.
const BACKLOG: i32 = 4096;

/// This is longer than the timeouts of common proxies and load balancers, of which Google's 600 s is
/// the longest. So they close an idle connection first, and never send a request on one that the hub
/// is closing.
const KEEP_ALIVE: Duration = Duration::from_secs(620);

/// What a [`Server`] needs beyond its routes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The origins whose pages may call the hub, in lower case. `"*"` means any. Only one that
    /// is named may send credentials.
    pub cors_origins: Vec<String>,
}

/// A running HTTP server, on OS threads of its own.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    hub: Hub,
    listener: TcpListener,
    handle: ServerHandle,
    stopped: oneshot::Receiver<()>,
}

impl Server {
    /// Serves `api` on `listener`. The caller needs no async runtime.
    pub fn start(mut api: Api, listener: TcpListener, options: ServerOptions) -> io::Result<Self> {
        api.settings.owns_os_threads = true;
        let address = listener.local_addr()?;
        let hub = api.hub.clone();
        SockRef::from(&listener).listen(BACKLOG)?;
        let viewer_timeout = hub.limits().viewer_timeout;
        let workers = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let most = connections::most(workers, hub.limits().memory_bytes());
        let open = OpenConnections::new(most);
        let app = move || {
            let origins = options.cors_origins.clone();
            let has_origins = !origins.is_empty();
            App::new()
                .wrap_fn(|request, next| next.call(request).map_ok(connections::close_if_crowded))
                .wrap(Condition::new(has_origins, cors::allowing(origins.clone())))
                .wrap(Condition::new(
                    has_origins,
                    from_fn(move |request, next| cors::grant_credentials(&origins, request, next)),
                ))
                .configure(|config| api.mount(config))
                .default_service(web::to(async || {
                    let message = "there is no such route; /openapi.json lists them";
                    ApiError::not_found("unknown_route", message).to_response(ApiError::body)
                }))
        };
        let server = HttpServer::new(app)
            .disable_signals()
            .shutdown_timeout(LAST_READ_SECONDS)
            .workers(workers)
            .max_connections(most.div_ceil(workers))
            .keep_alive(KEEP_ALIVE)
            // Otherwise a viewer who has left is noticed only at the second write after that.
            .h1_allow_half_closed(false)
            .on_connect(move |connection, data| {
                open.add(data);
                limit_stalls(connection, viewer_timeout);
            })
            .listen(listener.try_clone()?)?
            .run();
        let handle = server.handle();
        let (has_stopped, stopped) = oneshot::channel();
        std::thread::Builder::new().name("runbus-server".into()).spawn(move || {
            if let Err(error) = actix::System::new().block_on(server) {
                tracing::error!(%error, "the server stopped");
            }
            let _ = has_stopped.send(());
        })?;
        Ok(Self { address, hub, listener, handle, stopped })
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Lets runs finish while their viewers are still served, then stops the server and the hub.
    pub async fn shutdown(self) {
        self.hub.drain().await;
        if self.hub.has_successor().await {
            closing::stop_listening(&self.listener, &self.handle).await;
            self.hub.wait_for_clients().await;
        }
        drop(self.listener);
        self.handle.stop(true).await;
        let _ = self.stopped.await;
        self.hub.shutdown().await;
    }
}

/// Makes the kernel close a socket that accepts nothing, since actix has no write timeout.
#[cfg(target_os = "linux")]
fn limit_stalls(connection: &dyn Any, viewer_timeout: Duration) {
    // Without this limit, megabytes pile up in the kernel for each slow viewer before its body
    // stalls.
    const UNSENT_BYTES: u32 = 128 << 10;
    if let Some(stream) = connection.downcast_ref::<actix_web::rt::net::TcpStream>() {
        let socket = SockRef::from(stream);
        let _ = socket
            .set_tcp_notsent_lowat(UNSENT_BYTES)
            .and(socket.set_tcp_user_timeout(Some(viewer_timeout)));
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_stalls(_: &dyn Any, _: Duration) {}

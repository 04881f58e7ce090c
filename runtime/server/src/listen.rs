//! A whole server: the routes on a socket, with CORS, and an orderly end.

use std::any::Any;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use actix_web::dev::ServerHandle;
use actix_web::middleware::{Condition, from_fn};
use actix_web::{App, HttpServer, web};
use runbus_bus::Hub;
use socket2::SockRef;
use tokio::sync::oneshot;

use crate::api::Api;
use crate::cors;
use crate::error::ApiError;

/// How long viewers get to read what is left once all runs have ended.
const LAST_READ_SECONDS: u64 = 3;
const BACKLOG: i32 = 4096;

/// What a [`Server`] needs beyond its routes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The origins whose pages may call the hub, in lower case. `"*"` means any. Only one that
    /// is named may send credentials.
    pub cors_origins: Vec<String>,
}

/// A running HTTP server, on threads of its own.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    hub: Hub,
    handle: ServerHandle,
    stopped: oneshot::Receiver<()>,
}

impl Server {
    /// Serves `api` on `listener`. It needs no runtime.
    pub fn start(api: Api, listener: TcpListener, options: ServerOptions) -> io::Result<Self> {
        let api = Api { owns_threads: true, ..api };
        let (address, hub) = (listener.local_addr()?, api.hub.clone());
        // The standard library asks for 128, and a burst of viewers would have to try again.
        SockRef::from(&listener).listen(BACKLOG)?;
        let viewer_timeout = hub.limits().viewer_timeout;
        let app = move || {
            let origins = options.cors_origins.clone();
            let has_origins = !origins.is_empty();
            App::new()
                .wrap(Condition::new(has_origins, cors::allowing(origins.clone())))
                .wrap(Condition::new(
                    has_origins,
                    from_fn(move |request, next| cors::grant_credentials(&origins, request, next)),
                ))
                .configure(|config| api.mount(config))
                .default_service(web::to(async || {
                    ApiError::not_found(
                        "unknown_route",
                        "there is no such route; /openapi.json lists them",
                    )
                    .into_response()
                }))
        };
        let server = HttpServer::new(app)
            .disable_signals()
            .shutdown_timeout(LAST_READ_SECONDS)
            // Longer than a proxy's or a client's own, so that theirs is the side that closes.
            .keep_alive(Duration::from_secs(75))
            // Otherwise a viewer who has left is noticed only at the second write after that.
            .h1_allow_half_closed(false)
            .on_connect(move |connection, _| tune(connection, viewer_timeout))
            .listen(listener)?
            .run();
        let (handle, (has_stopped, stopped)) = (server.handle(), oneshot::channel());
        std::thread::Builder::new().name("runbus-server".into()).spawn(move || {
            if let Err(error) = actix::System::new().block_on(server) {
                tracing::error!(%error, "the server stopped");
            }
            let _ = has_stopped.send(());
        })?;
        Ok(Self { address, hub, handle, stopped })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Lets runs finish while it still serves their viewers, then stops the server and the hub.
    pub async fn shutdown(self) {
        self.hub.drain().await;
        self.handle.stop(true).await;
        let _ = self.stopped.await;
        self.hub.shutdown().await;
    }
}

/// actix has no write timeout, and only the kernel can close a socket that accepts nothing.
#[cfg(target_os = "linux")]
fn tune(connection: &dyn Any, viewer_timeout: Duration) {
    // Without it, megabytes pile up in the kernel for each slow viewer before its body stalls.
    const UNSENT_BYTES: u32 = 128 << 10;
    if let Some(stream) = connection.downcast_ref::<actix_web::rt::net::TcpStream>() {
        let socket = SockRef::from(stream);
        let _ = socket
            .set_tcp_notsent_lowat(UNSENT_BYTES)
            .and(socket.set_tcp_user_timeout(Some(viewer_timeout)));
    }
}

#[cfg(not(target_os = "linux"))]
fn tune(_: &dyn Any, _: Duration) {}

//! Makes connections: it finds the host that takes writes, and finds out whether that is a pooler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Connection};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::{Address, Host};
use super::error::{QueryError, in_time};
use super::link::{Link, OnNotification, direct_options};
use super::names::Names;
use super::socket::{self, Endpoint, Socket, Traffic};
use super::statement::sql;

/// Whether the server takes writes, and whether the backend was started with this connection's
/// options. A pooler refuses options, drops them, or applies them to a backend with `SET`.
const INSPECT: &str = "SELECT current_setting('transaction_read_only') = 'off', EXISTS (
    SELECT FROM pg_settings WHERE name = 'application_name' AND setting = $1 AND source = 'client'
) AND current_setting('search_path') = 'runbus'";

pub(super) struct Connector {
    pub names: Arc<Names>,
    address: Address,
    /// For each host, whether it has turned out to be a pooler.
    are_pooled: Vec<AtomicBool>,
    /// The host and the endpoint that answered last. They are tried first, so that one which is
    /// frozen costs its timeout once.
    last_good: Mutex<(usize, Option<Endpoint>)>,
}

/// One way to try an endpoint.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    host: &'a Host,
    endpoint: &'a Endpoint,
    is_pooled: bool,
    on_notification: &'a Option<OnNotification>,
}

impl Connector {
    pub fn new(address: Address) -> Arc<Self> {
        let are_pooled = address.hosts.iter().map(|_| AtomicBool::new(false)).collect();
        Arc::new(Self { names: Names::new(), address, are_pooled, last_good: Mutex::default() })
    }

    /// Tries each host in turn. This goes on even if the caller stops waiting, since otherwise
    /// callers with little time would never get past a frozen host.
    pub async fn connect(
        self: &Arc<Self>,
        on_notification: Option<OnNotification>,
    ) -> Result<Link, QueryError> {
        let connector = self.clone();
        let connecting = tokio::spawn(async move { connector.try_hosts(&on_notification).await });
        connecting.await.unwrap_or_else(|error| Err(QueryError::unreachable(error)))
    }

    async fn try_hosts(
        &self,
        on_notification: &Option<OnNotification>,
    ) -> Result<Link, QueryError> {
        let hosts = &self.address.hosts;
        let first = self.last_good.lock().0;
        let mut failures = Vec::new();
        for at in (first..hosts.len()).chain(0..first) {
            match self.try_host(at, on_notification).await {
                Ok(link) => return Ok(link),
                Err(error) => {
                    failures.push(format!("{}:{}: {error}", hosts[at].name, hosts[at].port))
                }
            }
        }
        Err(QueryError::unreachable(failures.join("; ")))
    }

    async fn try_host(
        &self,
        at: usize,
        on_notification: &Option<OnNotification>,
    ) -> Result<Link, QueryError> {
        let host = &self.address.hosts[at];
        let looking_up = async { socket::look_up(host).await.map_err(QueryError::unreachable) };
        let mut endpoints = self.in_time(looking_up).await?;
        let last_good = self.last_good.lock().1.clone();
        endpoints.sort_by_key(|endpoint| Some(endpoint) != last_good.as_ref());
        let mut failure = QueryError::unreachable("the name has no address");
        for endpoint in &endpoints {
            let is_pooled = self.are_pooled[at].load(Relaxed);
            match self.try_endpoint(Attempt { host, endpoint, is_pooled, on_notification }).await {
                Ok(link) => {
                    self.are_pooled[at].store(link.is_pooled, Relaxed);
                    *self.last_good.lock() = (at, Some(endpoint.clone()));
                    return Ok(link);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn try_endpoint(&self, attempt: Attempt<'_>) -> Result<Link, QueryError> {
        match self.try_modes(attempt).await {
            Err(error) if !attempt.is_pooled && error.may_be_from_pooler() => {
                self.try_modes(Attempt { is_pooled: true, ..attempt }).await
            }
            result => result,
        }
    }

    async fn try_modes(&self, attempt: Attempt<'_>) -> Result<Link, QueryError> {
        // As in libpq, a Unix socket is never encrypted.
        let modes =
            if attempt.host.is_directory() { &[SslMode::Disable] } else { self.address.tls.modes };
        let first = self.in_time(self.start_up(attempt, modes[0])).await;
        match (first, modes.get(1)) {
            (Err(error), Some(&other)) if error.may_be_about_encryption() => {
                let second = self.in_time(self.start_up(attempt, other)).await;
                second.map_err(|next| if next.may_be_about_encryption() { error } else { next })
            }
            (result, _) => result,
        }
    }

    async fn start_up(&self, attempt: Attempt<'_>, mode: SslMode) -> Result<Link, QueryError> {
        let Attempt { host, endpoint, is_pooled, on_notification } = attempt;
        let name = self.names.take(if on_notification.is_some() { "-listener" } else { "" });
        let mut login = self.address.login.clone();
        login.ssl_mode(mode);
        if is_pooled {
            // A pooler may leave this on a backend, so it must not be a name by which one is ended.
            login.application_name("runbus");
        } else {
            let given = login.get_options().unwrap_or_default();
            login.options(format!("{given}{}", direct_options(&name)).trim_start());
        }
        let tls = self.address.tls.connector().map_err(QueryError::unreachable)?;
        let traffic = Traffic::new();
        let socket = socket::open(endpoint, &self.address, &traffic).await;
        let halves = log_in(&login, socket.map_err(QueryError::unreachable)?, tls, host).await?;
        let mut link = Link::new(name, traffic, is_pooled, halves, on_notification.clone());

        let found = link.query_plainly(&sql!(INSPECT, &link.name.text)).await?.remove(0);
        if !found.get::<_, bool>(0) {
            link.name.is_at_rest = true;
            return Err(QueryError::unreachable("the server takes no writes"));
        }
        if !is_pooled && !found.get::<_, bool>(1) {
            link.name.is_at_rest = true;
            return Err(QueryError::Pooled);
        }
        if let Some(sweep) = self.names.due_sweep() {
            match link.query_plainly(&sweep.statement).await {
                Ok(_) => self.names.finish_sweep(&sweep),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    tracing::warn!(cause = %error, "abandoned connections cannot be ended")
                }
            }
        }
        link.name.is_at_rest = true;
        Ok(link)
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<T, QueryError> {
        in_time(self.address.connect_timeout, work).await
    }
}

async fn log_in<S: Socket + 'static>(
    login: &Config,
    socket: S,
    mut tls: MakeRustlsConnect,
    host: &Host,
) -> Result<(Client, Connection<S, impl Socket + use<S>>), QueryError> {
    let tls = MakeTlsConnect::<S>::make_tls_connect(&mut tls, &host.name);
    Ok(login.connect_raw(socket, tls.map_err(QueryError::unreachable)?).await?)
}

//! A `postgres://` URL, with `sslmode` and `sslrootcert` as libpq reads them.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::explain;
use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that has vanished without closing its connections is noticed after this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the database is, and how it is reached.
#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// An error never repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        // tokio-postgres knows only some of the modes and no `sslrootcert`, so those two are read
        // here.
        let (ours, others): (Vec<&str>, Vec<&str>) =
            (query.split('&').filter(|pair| !pair.is_empty()))
                .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let value = |key: &str| {
            let encoded =
                ours.iter().rev().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
            encoded.map(|encoded| percent_decode_str(encoded).decode_utf8_lossy())
        };
        let rest = base.split_once("://").map_or(base, |(_, rest)| rest);
        let mut config: Config = format!("postgres://{rest}?{}", others.join("&"))
            .parse()
            .map_err(|error| explain(&error))?;

        let mode = value("sslmode").unwrap_or("prefer".into()).to_ascii_lowercase();
        let roots = value("sslrootcert");
        config.ssl_mode(match &*mode {
            "disable" => SslMode::Disable,
            "prefer" if roots.is_none() => SslMode::Prefer,
            "prefer" | "require" | "verify-full" => SslMode::Require,
            _ => return Err("sslmode must be disable, prefer, require or verify-full".into()),
        });
        let tls =
            tls::config(mode == "verify-full", roots.as_deref().filter(|_| mode != "disable"))
                .map_err(|error| format!("TLS: {error}"))?;
        let connect_timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config.connect_timeout(connect_timeout).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config
            .keepalives_idle(SILENCE_TIMEOUT / 2)
            .keepalives_interval(Duration::from_secs(1))
            .tcp_user_timeout(SILENCE_TIMEOUT);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

//! Where the database is and how it is reached, from the parameters of its URL.

use std::net::IpAddr;
use std::time::Duration;

use socket2::TcpKeepalive;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use super::tls::Tls;
use super::url::{Parameters, malformed};

const DEFAULT_PORT: u16 = 5432;
/// A node that has to pass over a frozen host twice still renews its lease within eight seconds.
const CONNECT_TIMEOUT_SECONDS: u32 = 3;
/// Keep-alives hold a connection's place in firewalls. They are not how silence is noticed.
const KEEPALIVE_IDLE_SECONDS: u32 = 15;
const KEEPALIVE_INTERVAL_SECONDS: u32 = 5;
const KEEPALIVE_COUNT: u32 = 3;

pub(super) struct Address {
    pub hosts: Vec<Host>,
    /// Who logs in, and to which database.
    pub login: Config,
    pub tls: Tls,
    /// The time for one attempt on one address, from its first packet to its first answer.
    pub connect_timeout: Duration,
    pub keepalive: Option<TcpKeepalive>,
    pub tcp_user_timeout: Option<Duration>,
}

pub(super) struct Host {
    /// A name, an IP address, or the directory of a Unix socket.
    pub name: String,
    /// The address to use in place of looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Address {
    /// An error never repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let parameters = Parameters::of_url(url)?.or_from_environment();
        let seconds = |key, default| {
            Ok::<_, String>(Duration::from_secs(parameters.number(key)?.unwrap_or(default).into()))
        };
        let keepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle", KEEPALIVE_IDLE_SECONDS)?)
            .with_interval(seconds("keepalives_interval", KEEPALIVE_INTERVAL_SECONDS)?)
            .with_retries(parameters.number("keepalives_count")?.unwrap_or(KEEPALIVE_COUNT));
        let user_timeout = parameters.number("tcp_user_timeout")?;
        let tls = Tls::new(&parameters)?;
        Ok(Self {
            hosts: hosts(&parameters)?,
            login: login(&parameters, &tls)?,
            tls,
            connect_timeout: seconds("connect_timeout", CONNECT_TIMEOUT_SECONDS)?,
            keepalive: (parameters.text("keepalives")? != Some("0")).then_some(keepalive),
            tcp_user_timeout: user_timeout.map(|millis| Duration::from_millis(millis.into())),
        })
    }
}

impl Host {
    pub fn is_directory(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>, String> {
    let list = |key| {
        let items = parameters.text(key)?.into_iter().flat_map(|text| text.split(','));
        Ok::<Vec<&str>, String>(items.collect())
    };
    let ips = list("hostaddr")?;
    let ports = list("port")?;
    let mut names = list("host")?;
    if names.is_empty() {
        names.clone_from(&ips);
    }
    let fits = |count: usize| count == 0 || count == names.len();
    if names.is_empty() || !fits(ips.len()) || !(fits(ports.len()) || ports.len() == 1) {
        return Err(malformed("list of hosts"));
    }
    let host = |(at, name): (usize, &&str)| {
        let is_in_name = |sign: char| sign.is_alphanumeric() || ".-_:%".contains(sign);
        if name.is_empty() || !(name.starts_with('/') || name.chars().all(is_in_name)) {
            return Err(malformed("host"));
        }
        let ip = ips.get(at).filter(|ip| !ip.is_empty()).map(|ip| ip.parse());
        let port = ports.get(at).or(ports.first()).filter(|port| !port.is_empty());
        Ok(Host {
            name: name.to_string(),
            ip: ip.transpose().map_err(|_| malformed("hostaddr"))?,
            port: port.map_or(Ok(DEFAULT_PORT), |it| it.parse()).map_err(|_| malformed("port"))?,
        })
    };
    names.iter().enumerate().map(host).collect()
}

fn login(parameters: &Parameters, tls: &Tls) -> Result<Config, String> {
    let mut login = Config::new();
    if let Some(user) = parameters.text("user")? {
        login.user(user);
    }
    if let Some(password) = parameters.bytes("password") {
        login.password(password);
    }
    if let Some(database) = parameters.text("dbname")? {
        login.dbname(database);
    }
    if let Some(options) = parameters.text("options")? {
        login.options(options);
    }
    login.channel_binding(match parameters.text("channel_binding")? {
        Some("disable") => ChannelBinding::Disable,
        Some("prefer") | None => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err(malformed("channel_binding")),
    });
    login.ssl_negotiation(match parameters.text("sslnegotiation")? {
        Some("postgres") | None => SslNegotiation::Postgres,
        Some("direct") if tls.modes == [SslMode::Require] => SslNegotiation::Direct,
        Some(_) => {
            return Err("sslnegotiation must be postgres, or direct with TLS required".into());
        }
    });
    Ok(login)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_urls_of_hosted_databases_are_read() {
        for (url, port) in [
            (
                "postgresql://me:pw@ep-1-pooler.example/db?sslmode=require&channel_binding=require",
                5432,
            ),
            (
                "postgres://postgres.ref:pw@pooler.example:6543/postgres?sslmode=require&supa=base-pooler.x",
                6543,
            ),
            ("postgres://me:pw@db.example:6543/postgres?pgbouncer=true&ssl=true", 6543),
            ("postgres://me:pw@/db?hostaddr=::1&port=7&sslmode=require&gssencmode=disable", 7),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!((address.hosts[0].port, address.tls.modes), (port, &[SslMode::Require][..]));
        }
    }

    #[test]
    fn a_url_that_is_split_in_the_wrong_place_is_refused_and_not_repeated() {
        for url in [
            "postgres://me:sec/ret@db/hub?sslmode=require",
            "postgres://me:12/secret@db/hub?sslmode=require",
            "postgres://me:a@secret?secret@db/hub?sslmode=require",
            "postgres://me:secret/?secret=1@db/hub",
            "postgres://db?password=a@secret&sslmode=require",
            "postgres://me:secret",
            "postgres://me:secret@db?sslmode=secret",
            "postgres://me:secret@db?sslmode=verify-full&sslcrl=secret",
        ] {
            let refusal = Address::parse(url).err().expect(url);
            assert!(!refusal.contains("sec"), "{refusal}");
        }
    }
}

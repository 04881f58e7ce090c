//! Splits a `postgres://` URL into its parameters, as libpq does.
//!
//! A URL that is split in the wrong place has parts of its password elsewhere. So an error here
//! repeats nothing of the URL.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

/// The parameters that are applied, each with the variable that stands in for it.
const APPLIED: [(&str, Option<&str>); 21] = [
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("options", Some("PGOPTIONS")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslsni", Some("PGSSLSNI")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
];

/// The parameters that a node decides for itself. The last two are in URLs that Supabase hands out.
const IGNORED: [&str; 8] = [
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "target_session_attrs",
    "load_balance_hosts",
    "sslcompression",
    "pgbouncer",
    "supa",
];

/// The parameters of libpq that runbus cannot apply. Most ask for a check, so none is passed over.
const UNSUPPORTED: [&str; 11] = [
    "gssencmode",
    "passfile",
    "require_auth",
    "requirepeer",
    "requiressl",
    "service",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslpassword",
    "ssl_max_protocol_version",
];

const ENCODING_HINT: &str = "in a password, write @ as %40, / as %2F and % as %25";

/// The values by libpq's names for them. They are bytes, since a password need not be UTF-8.
#[derive(Default)]
pub(super) struct Parameters(HashMap<&'static str, Vec<u8>>);

impl Parameters {
    pub fn of_url(url: &str) -> Result<Self, String> {
        let (_, rest) =
            url.trim().split_once("://").ok_or("its URL must begin with postgres://")?;
        let (credentials, rest) = split_credentials(rest);
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = location.split_once('/').unwrap_or((location, ""));
        if database.contains('@') {
            return Err(malformed("database name"));
        }
        let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.split(',').map(split_port).unzip();

        let mut parameters = Self::default();
        parameters.set("user", user)?;
        parameters.set("password", password)?;
        parameters.set("host", &hosts.join(","))?;
        parameters.set("port", &ports.join(","))?;
        parameters.set("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| malformed("query"))?;
            parameters.set(&percent_decode_str(key).decode_utf8_lossy(), value)?;
        }
        Ok(parameters)
    }

    /// Takes what the URL leaves out from libpq's variables.
    pub fn or_from_environment(mut self) -> Self {
        for (key, variable) in APPLIED {
            let value = variable.and_then(std::env::var_os).filter(|value| !value.is_empty());
            if let Some(value) = value {
                self.0.entry(key).or_insert(value.into_encoded_bytes());
            }
        }
        self
    }

    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>, String> {
        self.bytes(key).map(str::from_utf8).transpose().map_err(|_| malformed(key))
    }

    /// A number, unless it is absent or not above 0, which asks for the default.
    pub fn number(&self, key: &str) -> Result<Option<u32>, String> {
        let number = self.text(key)?.map(str::parse::<i32>).transpose();
        let number = number.map_err(|_| malformed(key))?;
        Ok(number.filter(|&number| number > 0).map(i32::cast_unsigned))
    }

    fn set(&mut self, key: &str, encoded: &str) -> Result<(), String> {
        let (key, encoded) = match (key, encoded) {
            // This is JDBC's spelling, which libpq takes too.
            ("ssl", "true") => ("sslmode", "require"),
            ("gssencmode", "disable" | "prefer") => return Ok(()),
            _ if IGNORED.contains(&key) => return Ok(()),
            _ if UNSUPPORTED.contains(&key) => return Err(format!("runbus cannot apply {key}")),
            other => other,
        };
        let Some((key, _)) = APPLIED.iter().find(|(name, _)| *name == key) else {
            return Err(format!("its URL has an unknown parameter; {ENCODING_HINT}"));
        };
        if !encoded.is_empty() {
            self.0.insert(key, percent_decode_str(encoded).collect());
        }
        Ok(())
    }
}

pub(super) fn malformed(part: &str) -> String {
    format!("its URL has no valid {part}; {ENCODING_HINT}")
}

/// As in libpq, credentials end at the first `@` ahead of any `/`, so a `?` in them is no query. No
/// host has an `@`, so any more of them ahead of the path or the query belong to the password.
fn split_credentials(text: &str) -> (&str, &str) {
    let Some(first) = text.find(['@', '/']).filter(|&at| text[at..].starts_with('@')) else {
        return ("", text);
    };
    let end_of_hosts = text[first..].find(['/', '?']).map_or(text.len(), |length| first + length);
    let last = text[..end_of_hosts].rfind('@').unwrap_or(first);
    (&text[..last], &text[last + 1..])
}

/// Splits `HOST:PORT` or `[IPV6]:PORT`. The port may be absent.
fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<const N: usize>(url: &str, keys: [&str; N]) -> [String; N] {
        let parameters = Parameters::of_url(url).unwrap();
        keys.map(|key| parameters.text(key).unwrap().unwrap_or_default().to_owned())
    }

    #[test]
    fn no_sign_in_a_password_hides_the_parameters() {
        for password in ["why?not", "a@b", "a?b@", "a#b&c=d", "a:b", "?sslmode=disable", "[a],b"] {
            let url = format!("postgres://me:{password}@db:6543/hub?sslmode=require");
            let keys = ["password", "host", "port", "dbname", "sslmode"];
            assert_eq!(read(&url, keys), [password, "db", "6543", "hub", "require"]);
        }
        let url = "postgres://me:a%2Fb%40@db?user=me@server&sslmode=require";
        assert_eq!(read(url, ["user", "password", "sslmode"]), ["me@server", "a/b@", "require"]);
    }

    #[test]
    fn hosts_come_in_lists_in_brackets_and_as_parameters() {
        assert_eq!(read("postgres://a,[::1]:7,c/d", ["host", "port"]), ["a,::1,c", ",7,"]);
        assert_eq!(read("postgres://%2Frun%2Fpg/d", ["host", "port"]), ["/run/pg", ""]);
        let cloud_sql = "postgresql://me:pw@/hub?host=/cloudsql/project:region:instance";
        assert_eq!(read(cloud_sql, ["host"]), ["/cloudsql/project:region:instance"]);
        let neon = "postgres://me:pw@db/hub?options=endpoint%3Dep-1&ssl=true";
        assert_eq!(read(neon, ["options", "sslmode"]), ["endpoint=ep-1", "require"]);
    }
}

//! TLS to a server of this test's own, with `psql` as the measure of what must connect.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use runbus_store::Postgres;
use tempfile::TempDir;

use crate::database::{address_of, psql};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/postgres.sh");
const PASSWORD: &str = "why?not";

struct Server {
    url: String,
    files: TempDir,
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

impl Server {
    fn start() -> Self {
        let url = output_of(Command::new(SCRIPT).args(["start", "fsync=off"]));
        let server = Self { url, files: TempDir::new().unwrap() };
        psql(&server.url, &format!("CREATE ROLE me SUPERUSER LOGIN PASSWORD '{PASSWORD}'"));
        server
    }

    fn openssl(&self, line: &str) {
        output_of(Command::new("openssl").args(line.split_whitespace()).current_dir(&self.files));
    }

    /// Makes `FILE.crt` and `FILE.key`. With no issuer the certificate is a root. With one and no
    /// extensions it is of version 1, before OpenSSL 3.2.
    fn certify(&self, file: &str, name: &str, issuer: Option<&str>, extensions: &str) {
        let request = format!(
            "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {file}.key"
        );
        let Some(issuer) = issuer else {
            return self.openssl(&format!("{request} -x509 -days 2 -out {file}.crt"));
        };
        self.openssl(&format!("{request} -new -out request"));
        std::fs::write(self.files.path().join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.openssl(&format!(
            "x509 -req -in request -days 2 -CA {issuer}.crt -CAkey {issuer}.key -out {file}.crt {extensions}"
        ));
    }

    /// Restarts the server with a certificate, and with one rule of `pg_hba.conf` for the role `me`.
    fn present(&self, file: &str, rule: &str, newest_tls: &str) {
        let data = psql(&self.url, "SHOW data_directory");
        let data = Path::new(&data);
        let owner = data.metadata().unwrap();
        for (from, to) in [
            (&*format!("{file}.crt"), "server.crt"),
            (&format!("{file}.key"), "server.key"),
            ("root.crt", "root.crt"),
        ] {
            let to = data.join(to);
            std::fs::copy(self.files.path().join(from), &to).unwrap();
            std::fs::set_permissions(&to, PermissionsExt::from_mode(0o600)).unwrap();
            chown(&to, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        std::fs::write(data.join("pg_hba.conf"), format!("host all postgres all trust\n{rule}\n"))
            .unwrap();
        let options =
            format!("-c ssl=on -c ssl_ca_file=root.crt -c ssl_max_protocol_version={newest_tls}");
        output_of(Command::new(SCRIPT).args(["ctl", &self.url, "restart", "-o", &options]));
    }

    /// Checks that runbus and libpq both connect, or both do not. In `query`, a `$` stands for the
    /// directory of the certificates.
    #[track_caller]
    fn expect(&self, connects: bool, host: &str, query: &str) {
        let port = address_of(&self.url).split_once(':').unwrap().1;
        let query = query.replace('$', &format!("{}/", self.files.path().display()));
        let url =
            format!("postgres://me:{PASSWORD}@{host}:{port}/postgres?hostaddr=127.0.0.1&{query}");
        let by_libpq = Command::new("psql").args([&url, "-Xc", "SELECT"]).output().unwrap();
        assert_eq!(by_libpq.status.success(), connects, "libpq: {by_libpq:?}");
        let refusal = Postgres::connect(&url).err().map(|error| error.to_string());
        assert_eq!(refusal.is_none(), connects, "{refusal:?}");
        assert!(!refusal.is_some_and(|refusal| refusal.contains(PASSWORD)));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).args(["stop", &self.url]).status();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_mode_and_certificate_connects_where_libpq_does() {
    const ONLY_TLS: &str = "hostssl all me all scram-sha-256";
    const CA: &str = "sslmode=verify-ca&sslrootcert=$root.crt";
    const FULL: &str = "sslmode=verify-full&sslrootcert=$root.crt";
    let server = Server::start();
    server.expect(false, "db.test", "sslmode=require");
    server.certify("root", "root", None, "");
    server.certify("impostor", "root", None, "");

    server.certify("old", "db.test", Some("root"), "");
    server.present("old", ONLY_TLS, "TLSv1.2");
    server.expect(false, "db.test", "sslmode=disable");
    server.expect(true, "db.test", "sslmode=allow");
    server.expect(true, "db.test", "sslmode=require&channel_binding=require");
    server.expect(false, "db.test", "ssl_min_protocol_version=TLSv1.3");
    server.expect(true, "db.test", FULL);
    server.expect(false, "other.test", FULL);
    server.expect(true, "other.test", CA);
    server.expect(false, "db.test", "sslmode=verify-ca&sslrootcert=$impostor.crt");
    server.expect(false, "db.test", "sslmode=require&sslrootcert=$impostor.crt");

    server.certify("new", "db.test", Some("root"), "subjectAltName=DNS:*.zone.test");
    server.certify("client", "me", Some("root"), "");
    server.present("new", "hostssl all me all cert", "TLSv1.3");
    let client = |query| format!("{query}&sslcert=$client.crt&sslkey=$client.key");
    server.expect(false, "a.zone.test", FULL);
    server.expect(true, "a.zone.test", &client(FULL));
    server.expect(false, "db.test", &client(FULL));
    server.expect(true, "db.test", &client(CA));
    server.expect(false, "db.test", &client("sslmode=verify-ca&sslrootcert=$impostor.crt"));

    server.certify("own", "db.test", None, "");
    server.present("own", ONLY_TLS, "TLSv1.3");
    server.expect(true, "db.test", "sslmode=verify-full&sslrootcert=$own.crt");
    server.expect(false, "other.test", "sslmode=verify-full&sslrootcert=$own.crt");
    server.expect(false, "db.test", CA);

    server.present("old", "hostnossl all me all scram-sha-256", "TLSv1.3");
    server.expect(true, "db.test", "sslmode=prefer");
    server.expect(false, "db.test", "sslmode=require");
}

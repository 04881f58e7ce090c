//! PgBouncer in front of a database, with a backend for each transaction.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::NamedTempFile;

pub struct Pooler {
    /// The database's URL, through the pooler.
    pub url: String,
    child: Child,
    _config: NamedTempFile,
}

impl Pooler {
    /// `settings` are more lines for PgBouncer's config file.
    pub fn to(url: &str, settings: &str) -> Self {
        let target = super::database::address_of(url);
        let (host, port) = target.split_once(':').unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let config = NamedTempFile::new().unwrap();
        let text = format!(
            "[databases]\n* = host={host} port={port} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             default_pool_size = 4\nserver_round_robin = 1\n{settings}\n",
            address.port()
        );
        std::fs::write(&config, text).unwrap();
        config.as_file().set_permissions(PermissionsExt::from_mode(0o644)).unwrap();
        // PgBouncer refuses to run as root.
        let is_root = config.as_file().metadata().unwrap().uid() == 0;
        let mut child = Command::new("/usr/sbin/pgbouncer")
            .args(if is_root { &["--user", "postgres"][..] } else { &[] })
            .arg(config.path())
            .stderr(Stdio::null())
            .spawn()
            .expect("this test needs the package pgbouncer");
        while TcpStream::connect(address).is_err() {
            assert!(child.try_wait().unwrap().is_none(), "PgBouncer did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Self { url: url.replace(target, &address.to_string()), child, _config: config }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

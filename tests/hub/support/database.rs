//! Scratch databases on the server that `RUNBUS_TEST_POSTGRES` names.

use std::process::Command;

/// The URL of a new, empty database.
pub fn new_database() -> String {
    let server = std::env::var("RUNBUS_TEST_POSTGRES")
        .expect("set RUNBUS_TEST_POSTGRES; see tests/postgres.sh");
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    psql(&server, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", server.rsplit_once('/').unwrap().0)
}

/// What one statement prints.
pub fn psql(url: &str, statement: &str) -> String {
    let output = Command::new("psql")
        .args([url, "-XAtc", statement])
        .output()
        .expect("this test needs psql");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// The host and port in a URL that [`new_database`] gave.
pub fn address_of(url: &str) -> &str {
    url.split_once('@').unwrap().1.split('/').next().unwrap()
}

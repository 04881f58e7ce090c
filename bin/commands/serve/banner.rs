//! What `runbus serve` prints once it is listening, with a request that works when pasted.
//!
//! Standard output often ends up in a log, so the token itself is shown only when it has just been
//! made.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use runbus::Hub;

use crate::admin_token::{AdminToken, Source};

pub fn print(
    address: SocketAddr,
    hub: &Hub,
    data: &super::store::DataLocation,
    token: Option<&AdminToken>,
    console_link: &str,
) {
    let names: Vec<String> = hub.agents().into_iter().map(|(name, _)| name.to_string()).collect();
    let mut text =
        format!("runbus {} is listening on http://{address}\n", env!("CARGO_PKG_VERSION"));
    text += &format!("  agents: {}\n  data:   {data}\n", names.join(", "));

    let (shown, in_shell) = match token.map(|token| (&token.value, &token.source)) {
        None => ("none is needed".into(), None),
        Some((_, Source::Environment)) => {
            ("from RUNBUS_TOKEN".into(), Some("$RUNBUS_TOKEN".into()))
        }
        Some((_, Source::File(file))) => {
            (format!("in {}", file.display()), Some(format!("$(cat {})", quoted(file))))
        }
        Some((value, Source::Generated(Some(file)))) => {
            (format!("{value} (new, and kept in {})", file.display()), Some(value.clone()))
        }
        Some((value, Source::Generated(None))) => {
            (format!("{value} (for this start only)"), Some(value.clone()))
        }
    };
    text += &format!("  token:  {shown}\n\nOpen the console:\n  {console_link}\n");

    let address = super::reachable(address);
    let path = match names.first() {
        Some(name) if hub.agent("default").is_err() => format!("agents/{name}"),
        _ => String::new(),
    };
    let authorization =
        in_shell.map(|token| format!(" -H \"Authorization: Bearer {token}\"")).unwrap_or_default();
    let body = r#"{"messages":[{"role":"user","content":"Hello"}]}"#;
    text +=
        &format!("\nTry it:\n  curl -N 'http://{address}/{path}'{authorization} -d '{body}'\n\n");
    // A hub whose output has been closed still serves.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// The file's full path as one word of a shell command.
fn quoted(file: &Path) -> String {
    let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    format!("'{}'", file.display().to_string().replace('\'', r"'\''"))
}

//! Prints text that came from an agent or a server, without letting it control the terminal.

use std::io::{self, IsTerminal, Write};

/// What a shell reports for a process that `SIGPIPE` ended.
const CLOSED_PIPE: i32 = 141;

/// `text`, with an escape in place of each character that could move the cursor, start a control
/// sequence or reverse a line.
pub fn printable(text: &str) -> String {
    escaped(&text.replace('\r', ""))
}

/// Like [`printable`], for JSON. The escapes are JSON's own, so the text keeps its meaning.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let is_override = matches!(character, '\u{202d}' | '\u{202e}');
        if is_override || (character.is_control() && !matches!(character, '\n' | '\t')) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Writes to stdout at once. If nobody reads it any more, the process ends, as in `runbus tail |
/// head`.
pub fn print(text: &str) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(CLOSED_PIPE),
        Err(error) => {
            aside(&format!("cannot write the output: {error}\n"));
            std::process::exit(2);
        }
    }
}

/// Writes to stderr. Unlike `eprint!`, it does not panic if stderr has been closed.
pub fn aside(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes to stderr, dimly if that is a terminal and `NO_COLOR` is not set.
pub fn dim_aside(text: &str) {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if has_colour && io::stderr().is_terminal() {
        aside(&format!("\x1b[2m{text}\x1b[0m"));
    } else {
        aside(text);
    }
}

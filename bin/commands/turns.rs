//! What begins each run of a followed thread: the user's words, or a move to another branch.

use runbus_client::types::{Event, Message, Role};

use super::display::Display;

/// Notes these on a display. The hub gives added messages as the `input` of `RUN_STARTED`, and a
/// whole path as the snapshots that come straight after a `RUN_STARTED` without one.
#[derive(Default)]
pub struct Turns {
    is_reading_path: bool,
    /// The user's newest words on the path that is being read, once a snapshot of it has come.
    path_ends_with: Option<String>,
    has_shown_path: bool,
}

impl Turns {
    pub fn note(&mut self, event: &Event, display: &mut Display) {
        if let (Event::MessagesSnapshot(snapshot), true) = (event, self.is_reading_path) {
            self.path_ends_with = Some(user_texts(&snapshot.messages).last().unwrap_or_default());
            return;
        }
        self.is_reading_path = false;
        if let Some(text) = self.path_ends_with.take() {
            if std::mem::replace(&mut self.has_shown_path, true) {
                display.note("branch", "the thread has moved to another branch");
            }
            if !text.is_empty() {
                display.note("user", &text);
            }
        }
        let Event::RunStarted(started) = event else { return };
        display.note("run", &started.run_id);
        self.is_reading_path = started.input.is_none();
        for text in started.input.iter().flat_map(|input| user_texts(&input.messages)) {
            display.note("user", &text);
        }
    }
}

fn user_texts(messages: &[Message]) -> impl Iterator<Item = String> {
    let said = messages.iter().filter(|message| message.role == Role::User);
    said.map(|message| message.text().into())
}

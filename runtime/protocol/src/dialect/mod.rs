//! A valid stream as one kind of frontend reads it.
//!
//! The log always holds AG-UI 1.0, as SSE frames. A [`Dialect`] turns those frames into the bytes
//! that one viewer is sent.
//!
//! | File | Job |
//! | --- | --- |
//! | `ag_ui` | [`AgUi`]: the log's frames as they are |
//! | `downgrade` | [`Downgrade`]: AG-UI 0.x |
//! | `protobuf` | [`Protobuf`]: either of those two, in AG-UI's binary encoding |
//! | `home_assistant` | [`HomeAssistant`]: what Home Assistant may speak and execute |
//! | `merge` | [`merge_deltas`], which is no dialect: it makes frames of frames, so it can run ahead of any dialect |

mod ag_ui;
mod downgrade;
mod home_assistant;
mod merge;
mod protobuf;

pub use ag_ui::AgUi;
use bytes::Bytes;
pub use downgrade::Downgrade;
pub use home_assistant::HomeAssistant;
pub use merge::merge_deltas;
pub use protobuf::Protobuf;

use crate::wire::sse::{self, Frames};

/// Turns a valid AG-UI stream into what one viewer is sent.
///
/// Each viewer has a value of its own, so a dialect can keep state. The server calls
/// [`begin`](Self::begin) once, then [`render`](Self::render) for each batch of events, then
/// [`finish`](Self::finish) once. Each may return no bytes. If the server cannot show the whole
/// stream, it breaks the connection and does not call `finish`.
///
/// Only `render` has to be written. The other methods' defaults suit server-sent events.
///
/// A dialect must not let a run that did not succeed look as if it had. A run fails with
/// `RUN_ERROR`. Otherwise it ends with `RUN_FINISHED`, whose [`Outcome`](crate::types::Outcome)
/// says whether it succeeded, was cancelled, or waits for the answer to an interrupt.
///
/// ```
/// use bytes::Bytes;
/// use runbus_protocol::dialect::Dialect;
/// use runbus_protocol::sse::{self, Frames};
/// use runbus_protocol::types::{Event, Outcome};
///
/// /// Sends the answer as plain text, and says so if it is not complete.
/// struct PlainText;
///
/// impl Dialect for PlainText {
///     fn media_type(&self) -> &'static str {
///         "text/plain; charset=utf-8"
///     }
///
///     fn keep_alive(&self) -> Bytes {
///         Bytes::new()
///     }
///
///     fn render(&mut self, frames: Frames) -> Bytes {
///         let mut out = String::new();
///         for event in frames.iter().filter_map(|frame| Event::from_json(frame.json).ok()) {
///             out += match &event {
///                 // A subagent's text is not part of the answer.
///                 Event::TextMessageContent(text) if text.subagent_run_id.is_none() => &text.delta,
///                 Event::RunError(_) => " [failed]",
///                 Event::RunFinished(finished) => match finished.outcome {
///                     None | Some(Outcome::Success { .. }) => "",
///                     Some(Outcome::Interrupt { .. }) => " [waiting for an answer]",
///                     Some(_) => " [cancelled]",
///                 },
///                 _ => "",
///             };
///         }
///         out.into()
///     }
/// }
///
/// let mut log = Vec::new();
/// sse::write_frame(&mut log, Some(3), r#"{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"Hi"}"#);
/// sse::write_frame(&mut log, Some(4), r#"{"type":"RUN_ERROR","message":"The model is down"}"#);
/// assert_eq!(PlainText.render(Frames::from_written(log)), "Hi [failed]");
/// ```
///
/// [`EventView`](crate::EventView) reads an event faster than `Event::from_json`, because it copies
/// nothing.
pub trait Dialect {
    /// The reply's `Content-Type`.
    fn media_type(&self) -> &'static str {
        sse::MEDIA_TYPE
    }

    /// Further headers of the reply, as names and values.
    fn headers(&self) -> &[(&'static str, &'static str)] {
        &[]
    }

    /// What to send so that a quiet connection is not closed. It is sent only between batches, and
    /// is empty if the format has nothing that a client would ignore.
    fn keep_alive(&self) -> Bytes {
        Bytes::from_static(sse::KEEP_ALIVE)
    }

    /// What to send before the first event.
    fn begin(&mut self) -> Bytes {
        Bytes::new()
    }

    /// What to send for the next events. A viewer who resumes gets its first batch from the middle
    /// of a run, and the frames' ids skip the events that are hidden from the viewer.
    fn render(&mut self, frames: Frames) -> Bytes;

    /// What to send after the last event.
    fn finish(&mut self) -> Bytes {
        Bytes::new()
    }

    /// What the viewer was not sent because this dialect has no form for it, with each kind of loss
    /// named once. The server logs these as a warning when the viewer leaves.
    fn losses(&self) -> &[&'static str] {
        &[]
    }
}

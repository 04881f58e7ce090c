//! One event: its type, its fields, and what can be wrong with it.
//!
//! | File | Job |
//! | --- | --- |
//! | `kind` | The event types, and what each one opens, continues or closes |
//! | `view` | [`EventView`], which reads an event without copying it |
//! | `shape` | Which fields each event has; checking, repairing and stripping them |
//! | `legacy` | Translating the shapes of AG-UI 0.x to 1.0 |
//! | `ids` | The ids that the hub makes up |
//! | `surrogate_joiner` | Joining a character that is split between two deltas |
//! | `finding` | The kinds of defect, and the record of what was done about one |
//! | `limits` | The sizes past which a stream is refused |

mod finding;
pub(crate) mod ids;
mod kind;
pub(crate) mod legacy;
mod limits;
pub(crate) mod shape;
mod surrogate_joiner;
mod view;

pub(crate) use finding::excerpt;
pub use finding::{Action, Code, Finding, Violation};
pub use kind::EventType;
pub(crate) use kind::{OpenKind, Verb};
pub use limits::Limits;
pub use surrogate_joiner::SurrogateJoiner;
pub use view::EventView;
pub(crate) use view::check_size;

/// The protocol version that this crate speaks.
pub const PROTOCOL_VERSION: &str = "1.0";

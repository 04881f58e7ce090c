//! Changes to a valid stream for one viewer. The stream stays valid, and the log is not changed.
//!
//! | File | Job |
//! | --- | --- |
//! | `redact` | Leaving out what an end user may not see |
//! | `state_keys` | The part of the state that end users may see and set |
//! | `late_join` | Keeping the live events valid for a viewer who began with a snapshot |

mod late_join;
mod redact;
mod state_keys;

pub use late_join::LateJoinFilter;
pub use redact::Redaction;
pub use state_keys::StateKeys;

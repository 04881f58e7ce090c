//! A valid stream as one kind of frontend reads it.

mod downgrade;
mod home_assistant;
mod merge;

pub use downgrade::Downgrade;
pub use home_assistant::HomeAssistant;
pub use merge::merge_deltas;

//! The crate as its users see it. `generate` makes the streams that properties are checked on.

mod catch_up;
mod codecs;
mod costs;
mod downgrade;
mod faulty_streams;
mod generate;
mod home_assistant;
mod hooks;
mod input;
mod limits;
mod memory;
mod patching;
mod pieces;
mod printed;
mod properties;
mod reading;
mod redaction;
mod repair;
mod resume;
mod review;
mod served;
mod stored_formats;
mod thread;
mod tokens;
mod tree_properties;
mod types;

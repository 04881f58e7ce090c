//! A client for any AG-UI server.

mod transport;
mod wire;

pub use transport::http_client;
pub use wire::{ItemsError, items};

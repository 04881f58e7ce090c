//! How many connections the server takes. Anyone can open one, with no token, so they must use up
//! neither the process's file descriptors nor its memory, and idle ones must not keep others out.

use std::sync::Arc;

use actix_web::dev::{Extensions, ServiceResponse};
use actix_web::http::ConnectionType;
use tokio::sync::Semaphore;

/// What the hub has open whatever its load: the store's files, and three for each OS thread that
/// runs actors or connections.
const OWN_FILES: usize = 64;
const OWN_FILES_PER_CORE: usize = 12;
/// An idle connection takes about half of this, so all of them take half as much as the budget.
const BYTES_PER_CONNECTION: usize = 24 << 10;

/// The most connections that may be open at once. Further ones wait in the system's backlog.
pub(super) fn most(cores: usize, memory_budget: usize) -> usize {
    let by_memory = memory_budget / BYTES_PER_CONNECTION;
    file_limit().map_or(by_memory, |files| by_files(files, cores).min(by_memory)).max(cores)
}

/// An eighth of the descriptors is kept for agents' connections and programs.
fn by_files(files: usize, cores: usize) -> usize {
    let own = OWN_FILES + OWN_FILES_PER_CORE * cores;
    (files - files / 8).saturating_sub(own).max(files / 4)
}

#[cfg(unix)]
fn file_limit() -> Option<usize> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current?.try_into().ok()
}

#[cfg(not(unix))]
fn file_limit() -> Option<usize> {
    None
}

/// Counts the connections that may be kept alive, which are three quarters of all at most.
#[derive(Clone)]
pub(super) struct OpenConnections {
    places: Arc<Semaphore>,
}

/// Marks a connection that found no place, and so serves one request.
struct Crowded;

impl OpenConnections {
    pub fn new(most: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(most - most / 4)) }
    }

    /// `data` lasts as long as the new connection.
    pub fn add(&self, data: &mut Extensions) {
        match self.places.clone().try_acquire_owned() {
            Ok(place) => drop(data.insert(place)),
            Err(_) => drop(data.insert(Crowded)),
        }
    }
}

pub(super) fn close_if_crowded<B>(mut response: ServiceResponse<B>) -> ServiceResponse<B> {
    if response.request().conn_data::<Crowded>().is_some() && !response.response().upgrade() {
        response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
    }
    response
}

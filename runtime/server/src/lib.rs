//! A hub over HTTP.
//!
//! A request is matched to a route by `api`, checked by `auth`, and handed to a handler in `routes`
//! or `frontends`. If the reply is a stream of events, the handler starts a `session` for it.
//!
//! A module imports only the modules above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error` | Error replies |
//! | `tenants` | The directory of tenants, their tokens and their users' settings |
//! | `auth` | Who is calling, and whether they may use a route |
//! | `request` | Reading a request: its path, query, headers and body |
//! | `session` | One actor for each viewer: it reads a subscription, applies a dialect, and writes to a transport |
//! | `routes` | runbus's own API and the console, with a file for each subject |
//! | `frontends` | Routes for other clients, such as CopilotKit, with a module for each |
//! | `api` | All routes as one actix-web service, and their OpenAPI description |
//! | `listen` | A whole server, with CORS and graceful shutdown |
//!
//! The console's files are in `console/`, beside `src/`.
//!
//! This crate installs no signal handler and no logger.

mod api;
mod auth;
mod error;
mod frontends;
mod listen;
mod request;
mod routes;
mod session;
mod tenants;

pub use api::Api;
pub use listen::{Server, ServerOptions};
pub use tenants::{
    Directory, DirectoryError, JwtSettings, KeySource, ScopeNames, Secret, TenantSettings,
    WebhookMaker, WebhookSettings, new_token,
};

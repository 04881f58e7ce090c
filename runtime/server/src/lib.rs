//! A hub over HTTP.
//!
//! | Module | Job |
//! | --- | --- |
//! | `routes` | The table of routes, from which dispatch and the OpenAPI description both come; a file for each subject |
//! | `api`, `call` | Mounting that table, and what a handler is given |
//! | `auth` | Who is calling: tokens, JWTs, tickets, cookies, tenants and the limits on them |
//! | `session` | One viewer: its actor, its response body, and the form of stream that it gets |
//! | `listen` | A whole server, with CORS and graceful shutdown |
//!
//! The console's files are in `console/`, beside `src/`.
//!
//! Nothing here installs a signal handler or a logger.

mod api;
mod auth;
mod call;
mod error;
mod listen;
mod routes;
mod session;

pub use api::Api;
pub use auth::{
    Directory, DirectoryError, JwtSettings, KeySource, Secret, TenantSettings, WebhookSettings,
    new_token,
};
pub use listen::{Server, ServerOptions};

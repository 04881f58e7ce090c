//! A hub over HTTP.
//!
//! | Module | Job |
//! | --- | --- |
//! | `routes` | The table of routes, from which dispatch and the OpenAPI description both come; a file for each subject |
//! | `api`, `call` | Mounting that table, and what a handler is given |
//! | `body`, `strict` | Decoding a request's body; refusing a parameter or a field that would not be applied |
//! | `auth` | Who is calling: tokens, JWTs, tickets, cookies, tenants and the limits on them |
//! | `session` | One viewer: its actor, its response body, and the form of stream that it gets |
//! | `listen`, `cors` | A whole server, with graceful shutdown; the pages that may call it |
//!
//! The console's files are in `console/`, beside `src/`.
//!
//! Nothing here installs a signal handler or a logger.

mod api;
mod auth;
mod body;
mod call;
mod cors;
mod error;
mod listen;
mod routes;
mod session;
mod strict;

pub use api::Api;
pub use auth::{
    Directory, DirectoryError, JwtSettings, KeySource, Secret, TenantSettings, WebhookSettings,
    new_token,
};
pub use listen::{Server, ServerOptions};

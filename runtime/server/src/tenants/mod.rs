//! The directory of tenants and tokens: who exists, and with which settings.
//!
//! | File | Job |
//! | --- | --- |
//! | `scope` | The kinds of thing that a credential may do |
//! | `secret` | A setting that is kept out of logs |
//! | `jwt_settings` | Which JWTs a tenant accepts |
//! | `settings` | A tenant's settings, as the config file and the API spell them |
//! | `token` | Long-lived tokens, of which only digests are kept |
//! | `jwt_keys` | The keys that a tenant's JWTs are checked with |
//! | `tenant` | One tenant in memory: its settings, its keys and its request limit |
//! | `browser_sessions` | The browsers that are signed in |
//! | `users` | Single users' blocks and limits |
//! | `webhooks` | Tenants' webhooks as the hub's listeners |
//! | `directory` | All of the above, loaded from the config file and the store |
//! | `changes` | How the API creates, changes and erases tenants and tokens |

mod browser_sessions;
mod changes;
mod directory;
mod jwt_keys;
mod jwt_settings;
mod scope;
mod secret;
mod settings;
mod tenant;
mod token;
mod users;
mod webhooks;

pub(crate) use browser_sessions::BrowserSession;
pub(crate) use directory::unknown_tenant;
pub use directory::{Directory, DirectoryError};
pub(crate) use jwt_keys::JwtKey;
pub use jwt_keys::KeySource;
pub use jwt_settings::{JwtSettings, ScopeNames};
pub(crate) use scope::Scope;
pub use secret::Secret;
pub(crate) use settings::check_agent_names;
pub use settings::{TenantSettings, WebhookSettings};
pub(crate) use tenant::Tenant;
pub use token::new_token;
pub(crate) use token::{Digest, Token, TokenInfo};
pub(crate) use users::UserSettings;
pub use webhooks::WebhookMaker;

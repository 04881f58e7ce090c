//! Who is calling, and whether they may use a route.
//!
//! | File | Job |
//! | --- | --- |
//! | `headers` | Reading the headers that carry credentials |
//! | `principal` | The caller, what their credential grants, and what a route demands |
//! | `address` | Which address a request comes from, and the limits for each address |
//! | `local` | Who may use a hub that asks for no credential |
//! | `callback` | A webhook agent's token for one run |
//! | `jwt` | JWTs that a tenant's backend or identity provider signs for its users |
//! | `signed`, `parent` | Credentials that the hub signs itself, and what they were traded for |
//! | `ticket`, `cookie`, `link` | Those credentials: for `EventSource`, for a browser, and in a sign-in link |
//! | `authenticator` | The check that every request passes, which uses all of the above |

mod address;
mod authenticator;
mod callback;
pub(crate) mod cookie;
mod headers;
mod jwt;
pub(crate) mod link;
mod local;
mod parent;
mod principal;
mod signed;
pub(crate) mod ticket;

pub(crate) use authenticator::{AuthMode, Authenticator};
pub(crate) use principal::{Access, Principal, Revocation};

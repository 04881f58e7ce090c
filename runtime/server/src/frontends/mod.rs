//! Routes for clients that speak something other than plain AG-UI, with a module for each.
//!
//! To add a frontend, write a module with a [`RouteTable`] and add that table to [`FRONTENDS`].
//! Its routes are then served, authenticated and described in `/openapi.json`. A handler usually
//! does three things, as `home_assistant` shows:
//!
//! 1. It turns the client's request into an AG-UI input.
//! 2. It starts a run with [`agents::start`](crate::routes::agents::start), which checks that the
//!    caller may run the agent.
//! 3. It hands the run's subscription and a dialect to [`respond`](crate::session::respond). The
//!    dialect turns the run's events into the client's format, and may live in the same module.

mod copilotkit;
mod home_assistant;

use crate::routes::RouteTable;

pub(crate) const FRONTENDS: &[RouteTable] = &[home_assistant::ROUTES, copilotkit::ROUTES];

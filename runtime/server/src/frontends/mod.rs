//! Routes for clients that speak something other than plain AG-UI, with a module for each.
//!
//! To add a frontend, write a module with a [`RouteTable`] and add that table to [`FRONTENDS`]. Its
//! routes are then served, authenticated and described in `/openapi.json`. `CONTRIBUTING.md` has
//! the steps.

mod copilotkit;
mod home_assistant;

use crate::routes::RouteTable;

pub(crate) const FRONTENDS: &[RouteTable] = &[home_assistant::ROUTES, copilotkit::ROUTES];

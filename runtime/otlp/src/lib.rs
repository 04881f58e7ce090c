//! Sends a hub's spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.
//!
//! A module imports only the modules above it in this table.
//!
//! | Module | Job |
//! | --- | --- |
//! | `variables` | The variables that OpenTelemetry's libraries leave to their user |
//! | `convert` | A hub's span as one of OpenTelemetry's |
//! | `backlog` | Counts the spans that wait, and logs those that are lost |
//! | `exporter` | [`Exporter`], which queues spans and posts them in batches |

mod backlog;
mod convert;
mod exporter;
mod variables;

pub use exporter::Exporter;
pub use variables::{SetupError, secrets};

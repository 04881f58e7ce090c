//! Events to and from bytes. These modules only decode: they do not check an event's fields.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`sse`] | Server-sent events, the format that runbus stores and serves |
//! | [`protobuf`] | AG-UI's binary format |
//! | [`items`] | The bodies that a publisher posts: NDJSON, or a JSON array |
//! | [`printed`] | A program's standard output, in which events are mixed with log text |
//! | `capture` | A whole saved stream, in whichever format it turns out to be |

pub(crate) mod capture;
pub mod items;
pub mod printed;
pub mod protobuf;
pub mod sse;

//! Turning the two shorthands that a producer may use into plain events.
//!
//! | Module | Job |
//! | --- | --- |
//! | `chunks` | AG-UI's `*_CHUNK` events, which stand for a start, content and an end |
//! | `hooks` | runbus's hooks, such as `{"hook":"text","delta":"Hi"}`, which need no ids |

mod chunks;
pub(crate) mod hooks;

pub(crate) use chunks::BadChunk;
pub use chunks::ChunkExpander;

//! Plain AG-UI 1.0, which is what the log holds.

use bytes::Bytes;

use super::Dialect;
use crate::wire::sse::Frames;

/// Sends the log's frames as they are.
///
/// All viewers of a run share those bytes, so nothing is parsed or copied. The type has no fields,
/// so boxing it allocates nothing either.
#[derive(Debug, Clone, Copy, Default)]
pub struct AgUi;

impl Dialect for AgUi {
    fn render(&mut self, frames: Frames) -> Bytes {
        frames.bytes().clone()
    }
}

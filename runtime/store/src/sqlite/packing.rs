//! A batch's frames as they are stored.
//!
//! A commit takes as long as its bytes take to reach the disk, and most of a frame repeats the one
//! before it. So frames are kept as an LZ4 block wherever that is shorter.

use std::borrow::Cow;

use runbus_protocol::sse::Frames;
use rusqlite::types::FromSqlError;

/// Less than this is one or two events, with little to repeat.
const MIN_PACKED_BYTES: usize = 256;

pub(super) fn pack(frames: &[u8]) -> Cow<'_, [u8]> {
    let packed = (frames.len() >= MIN_PACKED_BYTES).then(|| lz4_flex::compress(frames));
    packed.filter(|packed| packed.len() < frames.len()).map_or(frames.into(), Cow::Owned)
}

/// `bytes` is the length that the frames had.
pub(super) fn unpack(stored: &[u8], bytes: u32) -> Result<Frames, FromSqlError> {
    if stored.len() == bytes as usize {
        return Ok(Frames::from_written(stored.to_vec()));
    }
    lz4_flex::decompress(stored, bytes as usize)
        .map(Frames::from_written)
        .map_err(|error| FromSqlError::Other(error.into()))
}

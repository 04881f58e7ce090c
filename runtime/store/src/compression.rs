//! Compresses a batch's frames, or a piece, for storage.
//!
//! A commit takes as long as its bytes take to reach the disk, and most of a frame repeats the one
//! before it. So frames are kept as an LZ4 block wherever that is shorter.

use std::borrow::Cow;
use std::sync::Arc;

use lz4_flex::block::DecompressError;
use runbus_protocol::sse::Frames;

use crate::error::StoreError;

/// A smaller batch holds one or two events, which have too little in common to compress.
const MIN_COMPRESSED_BYTES: usize = 256;

pub(crate) fn compress(frames: &[u8]) -> Cow<'_, [u8]> {
    if frames.len() < MIN_COMPRESSED_BYTES {
        return frames.into();
    }
    let block = lz4_flex::compress(frames);
    if block.len() < frames.len() { block.into() } else { frames.into() }
}

/// Reverses [`compress`]. `bytes` is the frames' original length, which tells whether they are a block.
pub(crate) fn decompress(stored: &[u8], bytes: u32) -> Result<Frames, DecompressError> {
    if stored.len() == bytes as usize {
        return Ok(Frames::from_written(stored.to_vec()));
    }
    lz4_flex::decompress(stored, bytes as usize).map(Frames::from_written)
}

/// The same for a piece.
pub(crate) fn decompress_text(stored: &[u8], bytes: u32) -> Result<Arc<str>, StoreError> {
    let text = decompress(stored, bytes).map_err(StoreError::new)?;
    Ok(str::from_utf8(text.bytes()).map_err(StoreError::new)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_back_whole_and_never_take_more_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(4096).collect();
        let deltas = "id: 1\ndata: {\"delta\":\"word\"}\n\n".repeat(64);
        for (frames, shrinks) in [(&[][..], false), (&noise, false), (deltas.as_bytes(), true)] {
            let stored = compress(frames);
            assert!(stored.len() <= frames.len() && (stored.len() < frames.len()) == shrinks);
            assert_eq!(decompress(&stored, frames.len() as u32).unwrap().bytes(), frames);
        }
    }

    #[test]
    fn a_block_that_was_cut_short_is_an_error() {
        let frames = "data: {}\n\n".repeat(64);
        let stored = compress(frames.as_bytes());
        assert!(decompress(&stored[..stored.len() - 1], frames.len() as u32).is_err());
    }
}

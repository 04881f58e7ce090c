//! The name of a piece, and a reference to it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::json;

/// A reference is this byte and then an id. JSON text cannot hold a control character like it.
pub(super) const MARK: u8 = 0x1a;
/// The length of an id as text.
pub(super) const ID_LEN: usize = 22;

/// A keyed hash of a piece's text. It differs between threads, and nobody can work it out without
/// the hub's secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PieceId(pub [u8; 16]);

/// A text that a thread stores once. It may refer to other pieces.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "a piece is its id and its text")]
pub struct Piece {
    pub id: PieceId,
    pub text: Arc<str>,
}

/// The secret from which the ids of one thread's pieces are made.
#[derive(Clone, Copy, Default)]
pub struct PieceKey([u8; 32]);

impl PieceKey {
    /// The key of a thread in the store that has this `secret`.
    pub fn new(secret: &[u8; 32], tenant: &str, thread_id: &str) -> Self {
        let purpose = json::encode(&["pieces", tenant, thread_id]);
        Self(blake3::keyed_hash(secret, purpose.as_bytes()).into())
    }

    /// The id of the piece that has this `text`.
    pub fn id_of(&self, text: &str) -> PieceId {
        let hash = blake3::keyed_hash(&self.0, text.as_bytes());
        PieceId(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

impl fmt::Debug for PieceKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("PieceKey(..)")
    }
}

impl PieceId {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()?))
    }

    pub(super) fn write_reference(self, out: &mut String) {
        out.push(MARK.into());
        BASE64_URL_SAFE_NO_PAD.encode_string(self.0, out);
    }
}

impl fmt::Display for PieceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

/// Each reference in `packed`, with its place.
pub(super) fn references(packed: &str) -> impl Iterator<Item = (Range<usize>, PieceId)> {
    memchr::memchr_iter(MARK, packed.as_bytes()).filter_map(|at| {
        let end = at + 1 + ID_LEN;
        Some((at..end, PieceId::parse(packed.get(at + 1..end)?)?))
    })
}

/// Splits `packed` after `max_bytes` at most, and within neither a character nor a reference.
pub(super) fn split_between_references(packed: &str, max_bytes: usize) -> (&str, &str) {
    let end = packed.floor_char_boundary(max_bytes);
    let near = end.saturating_sub(ID_LEN);
    let cut_reference = memchr::memchr(MARK, &packed.as_bytes()[near..end]);
    packed.split_at(cut_reference.map_or(end, |at| near + at))
}

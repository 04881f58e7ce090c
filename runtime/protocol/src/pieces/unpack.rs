//! Putting pieces back into packed text.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::id::{MARK, references};
use super::{Piece, PieceId};
use crate::event::{Code, Violation};

/// Whether `stored` has to be unpacked.
pub fn has_references(stored: &[u8]) -> bool {
    memchr::memchr(MARK, stored).is_some()
}

/// Some of a thread's pieces, in memory.
#[derive(Debug, Clone, Default)]
pub struct Pieces {
    by_id: HashMap<PieceId, Arc<str>>,
    bytes: usize,
}

impl Pieces {
    /// Adds a piece, and says whether it is new here.
    pub fn insert(&mut self, Piece { id, text }: Piece) -> bool {
        let bytes = text.len();
        let is_new = self.by_id.insert(id, text).is_none();
        self.bytes += if is_new { bytes } else { 0 };
        is_new
    }

    /// The text of a piece.
    pub fn get(&self, id: PieceId) -> Option<&str> {
        self.by_id.get(&id).map(|text| &**text)
    }

    /// What the pieces weigh together.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Gets every piece that is needed to unpack `texts`. `fetch` is called once for each level of
    /// pieces within pieces, and leaves out the ones that do not exist.
    pub fn load<'t, E>(
        &mut self,
        texts: impl IntoIterator<Item = &'t str>,
        fetch: impl Fn(&[PieceId]) -> Result<Vec<Piece>, E>,
    ) -> Result<(), E> {
        let mut wanted = self.missing_in(texts);
        while !wanted.is_empty() {
            let fetched = fetch(&wanted)?;
            for piece in &fetched {
                self.insert(piece.clone());
            }
            wanted = self.missing_in(fetched.iter().map(|piece| &*piece.text));
        }
        Ok(())
    }

    /// Returns the text that `packed` was made from. Its pieces must have been loaded.
    pub fn unpack(&self, packed: &str) -> Result<String, Violation> {
        let mut out = String::with_capacity(packed.len());
        let mut unread = vec![packed];
        while let Some(text) = unread.pop() {
            let Some((place, id)) = references(text).next() else {
                out.push_str(text);
                continue;
            };
            let missing = || Violation::new(Code::InvalidJson, "a stored piece is missing");
            out.push_str(&text[..place.start]);
            unread.extend([&text[place.end..], self.get(id).ok_or_else(missing)?]);
        }
        Ok(out)
    }

    fn missing_in<'t>(&self, texts: impl IntoIterator<Item = &'t str>) -> Vec<PieceId> {
        let ids = texts.into_iter().flat_map(references).map(|(_, id)| id);
        let missing: HashSet<PieceId> = ids.filter(|id| !self.by_id.contains_key(id)).collect();
        missing.into_iter().collect()
    }
}

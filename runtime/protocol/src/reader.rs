//! The stages that a client runs between decoding an event and applying it, in the order of the
//! specification. Nothing is repaired.

use crate::event::ids::IdGenerator;
use crate::event::legacy::ThinkingTranslator;
use crate::event::{EventView, Limits, SurrogateJoiner, Violation};
use crate::expand::ChunkExpander;
use crate::verify::Verifier;

/// Reads one stream as the official client does: it translates 0.x events, checks fields, expands
/// chunks and checks the order.
#[derive(Debug)]
pub struct Reader {
    limits: Limits,
    ids: IdGenerator,
    thinking: ThinkingTranslator,
    chunks: ChunkExpander,
    joiner: SurrogateJoiner,
    verifier: Verifier,
}

impl Reader {
    /// A reader whose ids for `THINKING_*` events, which have none, begin with `id_seed`.
    pub fn new(limits: Limits, id_seed: &str) -> Self {
        Self {
            limits,
            ids: IdGenerator::new(id_seed),
            thinking: ThinkingTranslator::default(),
            chunks: ChunkExpander::default(),
            joiner: SurrogateJoiner::default(),
            verifier: Verifier::default(),
        }
    }

    /// Calls `each` with the plain events that `json` stands for. Their deltas hold only whole
    /// characters.
    pub fn read(
        &mut self,
        json: &str,
        mut each: impl FnMut(&EventView<'_>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let mut event = EventView::parse(json)?;
        let translated = self.thinking.translate(&event, &mut self.ids);
        if let Some(translated) = &translated {
            event = EventView::parse(translated)?;
        }
        event.check(&self.limits)?;
        for json in self.chunks.expand(&event)? {
            let plain = if json == event.json() { event.clone() } else { EventView::parse(&json)? };
            self.verifier.accept(&plain)?;
            match self.joiner.join(&plain) {
                whole if whole == plain.json() => each(&plain)?,
                whole => each(&EventView::parse(&whole)?)?,
            }
        }
        Ok(())
    }

    /// Whether the stream may end here: its newest run has a terminal event.
    pub fn is_complete(&self) -> bool {
        self.verifier.is_complete()
    }
}

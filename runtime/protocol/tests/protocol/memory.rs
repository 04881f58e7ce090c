//! A thread's rows in memory, and runs on them as a hub would make them.
//!
//! Where a run has left its thread for the next, that one is begun both from it and from the rows,
//! which must give the same.

use std::collections::BTreeMap;

use runbus_protocol::pieces::{Linker, Packer, Piece, PieceId, PieceKey};
use runbus_protocol::sse::Frames;
use runbus_protocol::*;

#[derive(Clone, Default)]
pub struct Memory {
    pub nodes: BTreeMap<NodeId, NodeRow>,
    pub head: Head,
    pub title: Option<String>,
    pub bytes: usize,
    states: BTreeMap<NodeId, String>,
    pieces: BTreeMap<PieceId, Piece>,
    answered: Vec<String>,
    left: Left,
}

/// The thread as the last run has left it. A copy of the rows has none.
#[derive(Default)]
struct Left(Option<StoredThread>);

impl Clone for Left {
    fn clone(&self) -> Self {
        Self(None)
    }
}

/// A run that has closed.
pub struct Ran {
    /// What its agent was given.
    pub input: RunInput,
    pub opening: Opening,
    pub frames: Frames,
    pub findings: Vec<Finding>,
    /// What the thread would be stored as, before it is packed.
    pub state_json: String,
}

impl ThreadRows for Memory {
    type Error = Violation;

    fn key(&self) -> PieceKey {
        PieceKey::default()
    }

    fn nodes(&self) -> Result<Vec<NodeRow>, Violation> {
        Ok(self.nodes.values().cloned().collect())
    }

    fn state(&self, node: NodeId) -> Result<Option<String>, Violation> {
        Ok(self.states.get(&node).cloned())
    }

    fn state_nodes(&self) -> Result<Vec<NodeId>, Violation> {
        Ok(self.states.keys().copied().collect())
    }

    fn piece_ids(&self) -> Result<Vec<PieceId>, Violation> {
        Ok(self.pieces.keys().copied().collect())
    }

    fn pieces(&self, ids: &[PieceId]) -> Result<Vec<Piece>, Violation> {
        Ok(ids.iter().filter_map(|id| self.pieces.get(id).cloned()).collect())
    }

    fn is_answered(&self, interrupt_id: &str) -> Result<bool, Violation> {
        Ok(self.answered.iter().any(|id| id == interrupt_id))
    }
}

impl Memory {
    /// A thread that has the one path in `json`.
    pub fn with_path(json: &str) -> Self {
        let saved = SavedThread::from_json::<Violation>(json, || Ok(true)).unwrap();
        let mut memory = Self::default();
        memory.apply(StoredThread::default().set_path(saved, &mut Packer::default()));
        memory
    }

    pub fn linker(&self) -> Linker {
        let base_url = "https://hub.example/ai".into();
        Linker { base_url, tenant: "default".into(), thread_id: "t1".into(), key: self.key() }
    }

    pub fn load(&self) -> StoredThread {
        StoredThread::load(self, self.head).unwrap()
    }

    pub fn saved(&self) -> SavedThread {
        StoredThread::load_path(self, self.head).unwrap()
    }

    /// The messages of all branches.
    pub fn all_messages(&self) -> Vec<Message> {
        let read =
            |row: &NodeRow| Message::from_stored(&self.unpack(&row.message).unwrap()).unwrap();
        self.nodes.values().map(read).collect()
    }

    pub fn leaves(&self) -> usize {
        let is_leaf = |node: &&NodeId| self.nodes.values().all(|row| row.parent != **node);
        self.nodes.keys().filter(is_leaf).count()
    }

    pub fn switch_to(&mut self, node: NodeId) {
        self.apply(self.load().switch_to(self, node).unwrap().unwrap());
    }

    /// Makes a run, which is published if it has no `input`. `agent` is given the input that an
    /// agent would get, and returns its items.
    pub fn run(
        &mut self,
        mut input: Option<RunInput>,
        starter: &Starter,
        mut settings: Settings,
        ending: Ending,
        agent: impl FnOnce(&RunInput) -> Vec<String>,
    ) -> Ran {
        let mut begun = match &mut input {
            Some(input) => self.begin(input, starter),
            None => self.load().go_on(self, None, starter).unwrap(),
        };
        let mut keeper = std::mem::take(&mut begun.keeper);
        let input = input.unwrap_or_else(|| {
            RunInput::parse(br#"{"messages":[]}"#, "none", &Limits::default()).unwrap()
        });
        let plain = input.to_json();
        let packed = keeper.pack_input(&input);
        assert_eq!(packed, keeper.packer.pack(&plain));
        self.bytes += packed.len();
        self.apply(TreeChange { pieces: keeper.packer.take_new(), ..begun.change });
        self.answered.extend_from_slice(begun.continuation.answers());

        begun.continuation.configure(&mut settings);
        settings.known_prefix = begun.known_prefix;
        settings.linker = Some(Box::new(self.linker()));
        let mut pipeline = Pipeline::new(settings, begun.baseline, "made");
        if let Some((code, message)) = begun.decision {
            pipeline.note_decision(code, message);
        }
        let input = begun.continuation.input_for_agent(input);
        for item in agent(&input) {
            let _ = pipeline.push(item.as_bytes());
        }
        pipeline.end(ending);

        let output = pipeline.take_output();
        for value in output.values {
            keeper.packer.add(value);
        }
        let packed = keeper.packer.pack_frames(&output.frames);
        self.bytes += packed.as_ref().unwrap_or(&output.frames).len();
        let closing = begun.continuation.close(&pipeline, false);
        let change = keeper.close(&pipeline, &closing);
        let left = keeper.leave(&closing, &change);
        self.apply(TreeChange { pieces: keeper.packer.take_new(), ..change });
        self.left = Left(left);
        self.answered.retain(|id| !closing.unanswered.contains(id));
        if let Some(packed) = packed {
            assert_eq!(
                self.unpack(str::from_utf8(&packed).unwrap()).unwrap().as_bytes(),
                output.frames
            );
        }
        let state_json = closing.to_saved().unwrap().state_json();
        let frames = Frames::from_written(output.frames);
        Ran { input, opening: begun.opening, frames, findings: output.findings, state_json }
    }

    fn begin(&mut self, input: &mut RunInput, starter: &Starter) -> Begun {
        let mut starter = starter.clone();
        starter.keeps_thread = true;
        let mut same_input = input.clone();
        let from_rows = self.load().begin::<_, Violation>(self, input, &starter).unwrap();
        let Some(left) = self.left.0.take() else { return from_rows };
        let begun = left.begin::<_, Violation>(self, &mut same_input, &starter).unwrap();
        assert_eq!(same_input.to_json(), input.to_json());
        let outcome = |begun: &Begun| {
            let Begun { baseline, continuation, change, opening, decision, known_prefix, .. } =
                begun;
            let written = [baseline.to_json(), opening.to_json(), format!("{continuation:?}")];
            (written, change.clone(), *decision, *known_prefix)
        };
        assert_eq!(outcome(&begun), outcome(&from_rows));
        begun
    }

    fn apply(&mut self, change: TreeChange) {
        self.left = Left(None);
        self.bytes += change.bytes();
        self.pieces.extend(change.pieces.into_iter().map(|piece| (piece.id, piece)));
        self.nodes.extend(change.nodes.into_iter().map(|row| (row.node, row)));
        self.states.extend(change.states);
        self.head = change.head.unwrap_or(self.head);
        self.title = self.title.take().or(change.title);
    }
}

/// What a client that holds `held` has after `frames`. It panics if the client would refuse them.
pub fn after_frames(held: Transcript, frames: &[&Frames]) -> Transcript {
    let mut conversation = Conversation::new(held, Limits::default());
    let mut verifier = Verifier::default();
    for frame in frames.iter().flat_map(|frames| frames.iter()) {
        assert!(frame.json.len() <= Limits::default().max_event_bytes);
        let event = EventView::parse(frame.json).unwrap();
        verifier.accept(&event).unwrap();
        conversation.apply(&event).unwrap();
    }
    conversation.into_transcript()
}

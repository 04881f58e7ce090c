//! A run's hold on its thread's tree, from the run's beginning to its close.
//!
//! The input's messages join the tree when the run begins, and the agent's when it closes. Only one
//! run at a time has begun on a thread, so nothing else changes the tree in between.

use super::graft::{Grafter, Writes};
use super::outline::Author;
use super::reading::Verdict;
use super::recent::{Kept, LastInput, SentMessages, Shortcuts};
use super::title::title_of;
use super::{
    Closing, Continuation, Head, SavedThread, Starter, StoredThread, ThreadRows, TreeChange,
};
use crate::event::{Code, Violation};
use crate::input::RunInput;
use crate::json::Form;
use crate::pieces::{Link, Packer};
use crate::pipeline::{Opening, Pipeline};
use crate::reduce::{History, Transcript};
use crate::types::Message;

/// What a live run needs in order to add to its thread.
#[derive(Debug, Default)]
pub struct Keeper {
    pub(super) grafter: Grafter,
    /// Packs everything that the run stores.
    pub packer: Packer,
    pub(super) kept: Option<Box<Kept>>,
}

/// A run that has begun.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Begun {
    /// The thread as the run's first event finds it.
    pub baseline: Transcript,
    /// What the run remembers of the thread's questions.
    pub continuation: Continuation,
    /// What the run remembers of the thread's tree.
    pub keeper: Keeper,
    /// What to store with the run. Its pieces are still in the keeper's packer.
    pub change: TreeChange,
    /// What the run changes for a viewer who has followed the thread.
    pub opening: Opening,
    /// What the hub has decided about the input, if it was no ordinary turn.
    pub decision: Option<(Code, &'static str)>,
    /// If the run's client is to be caught up, how many messages it has from the first on.
    pub known_prefix: Option<usize>,
}

const BRANCHED: &str = "the input leaves the thread's path, and what it left out stays on a branch";
const BEHIND: &str =
    "the client had missed part of the thread, so its messages went after the rest";

impl StoredThread {
    /// Begins a run with `input`, whose answers must have passed [`SavedThread::check_answers`].
    /// Afterwards `input` has the whole conversation, with data in the place of the hub's links.
    pub fn begin<R: ThreadRows, E: From<R::Error> + From<Violation>>(
        mut self,
        store: &R,
        input: &mut RunInput,
        starter: &Starter,
    ) -> Result<Begun, E> {
        restore_links::<R, E>(store, input, starter.max_linked_bytes)?;
        let is_first = self.rows.is_empty();
        let old_path = self.path.clone();
        let old_state = self.saved.transcript.state.node();
        let resolved = match starter.history {
            History::Auto if !is_first => Some(self.resolve(store, input, starter)?),
            _ => None,
        };
        let verdict = resolved.as_ref().map(|resolved| resolved.verdict);
        let known_prefix = resolved.as_ref().map(|resolved| resolved.known_prefix);
        let continued_path = self.path.clone();
        let (mut keeper, mut last_input) = self.keeper(store, is_first)?;
        // Answers may have the calls that they are about put back as they were asked.
        let as_resolved = resolved.as_ref().filter(|_| input.answer_ids().is_empty());
        let unchanged = as_resolved.map_or(0, |resolved| resolved.unchanged);
        last_input.on_path = as_resolved.and_then(|resolved| {
            let sent = resolved.sent.as_ref().filter(|sent| resolved.messages.starts_with(sent))?;
            Some(SentMessages { json: input.shared("messages")?.clone(), count: sent.len() })
        });
        let (messages, sent) = resolved.map(|resolved| (resolved.messages, resolved.sent)).unzip();
        let (baseline, mut continuation) =
            self.saved.begin_from(messages, sent.flatten(), input, starter)?;

        let messages = Vec::from_iter(&baseline.messages);
        let mut change = keeper.graft(&messages, unchanged, Author::Client);
        if starter.keeps_thread {
            change.apply_to(&mut self.rows);
            keeper.kept = Some(Box::new(Kept::new(self.rows, last_input)));
        }
        let new_path: Vec<_> = keeper.grafter.path().collect();
        let leaves = |path: &[_]| path.last().is_some_and(|last| !new_path.contains(last));
        let mut head = Head { node: keeper.grafter.head(), ..self.head };
        if leaves(&continued_path) {
            continuation.notes.branch.clone_from(&starter.new_branch);
        }
        if leaves(&old_path) {
            let state = SavedThread::state_json_of(&baseline, &continuation.notes);
            change.states.push((head.node, keeper.packer.pack(&state)));
            head.state_node = head.node;
            head.is_asking = continuation.notes.is_asking();
        }
        change.head = Some(head);

        let shared = old_path.iter().zip(&new_path).take_while(|(old, new)| old == new).count();
        let has_new_state = !old_state.equals(&baseline.state.node(), Form::JavaScript);
        // A thread that has had no run has no follower.
        let opening = match starter.is_thread_new {
            true => Opening::default(),
            false => Opening::new(&baseline, shared, shared < old_path.len(), has_new_state),
        };
        let decision = match verdict {
            _ if leaves(&old_path) => Some((Code::Branched, BRANCHED)),
            Some(Verdict::Behind) => Some((Code::ClientBehind, BEHIND)),
            _ => None,
        };
        // A client that sends only its newest messages may not want the rest. One that says what it
        // has seen does.
        let known_prefix = known_prefix.filter(|_| {
            verdict == Some(Verdict::Behind)
                || (verdict == Some(Verdict::WithoutHistory) && starter.seen.is_some())
        });
        Ok(Begun { baseline, continuation, keeper, change, opening, decision, known_prefix })
    }

    /// Takes up a run that has no input, or one that had begun with `input` when its process ended.
    pub fn go_on<R: ThreadRows>(
        mut self,
        store: &R,
        input: Option<&mut RunInput>,
        starter: &Starter,
    ) -> Result<Begun, R::Error> {
        let is_empty = self.rows.is_empty() && input.is_none();
        let (keeper, _) = self.keeper(store, is_empty)?;
        let Some(input) = input else {
            let (baseline, continuation) = self.saved.begin_published();
            return Ok(Begun { baseline, continuation, keeper, ..Begun::default() });
        };
        // The input's messages are in the tree already, and the run began from those before them.
        let messages = self.saved.transcript.messages.clone();
        let earlier = self.path.iter().position(|&node| node == self.head.state_node);
        self.saved.transcript.messages.truncate(earlier.map_or(0, |at| at + 1));
        let (baseline, continuation) =
            self.saved.begin_from(Some(messages), None, input, starter)?;
        Ok(Begun { baseline, continuation, keeper, ..Begun::default() })
    }

    /// The keeper for the current path, and what is known of the last run's input.
    fn keeper<R: ThreadRows>(
        &mut self,
        store: &R,
        has_no_pieces: bool,
    ) -> Result<(Keeper, LastInput), R::Error> {
        let is_on_path = |last: &Shortcuts| last.grafter.path().eq(self.path.iter().copied());
        if let Some(last) = self.shortcuts.take().filter(|last| is_on_path(last)) {
            let Shortcuts { grafter, packer, input } = *last;
            return Ok((Keeper { grafter, packer, kept: None }, input));
        }
        let stored_ids = if has_no_pieces { Vec::new() } else { store.piece_ids()? };
        let packer = Packer::new(store.key(), stored_ids);
        Ok((Keeper { grafter: self.grafter(), packer, kept: None }, LastInput::default()))
    }
}

impl Keeper {
    /// Returns what to store for a run that `pipeline` has ended, and that leaves `closing`. The
    /// pieces are still in the packer.
    pub fn close(&mut self, pipeline: &Pipeline, closing: &Closing<'_>) -> TreeChange {
        let left_out = pipeline.conversation().left_out();
        let as_begun = (!left_out.is_empty()).then(|| self.grafter.clone());
        let restored = pipeline.with_values(&closing.messages);
        let restored = restored.as_ref().map(|all| Vec::from_iter(all.iter().map(|one| &**one)));
        let mut change = match &restored {
            Some(messages) => {
                // `closing` has links where the store will have values.
                self.kept = None;
                self.graft(messages, 0, Author::Agent)
            }
            None => self.graft(&closing.messages, closing.unchanged, Author::Agent),
        };
        if let Some(as_begun) = as_begun {
            let mut writes = Writes { packer: &mut self.packer, change: &mut change };
            self.grafter.keep_left_out(left_out, &as_begun, &mut writes);
        }
        let node = self.grafter.head();
        change.states.push((node, self.packer.pack(&pipeline.with_values_in(&closing.state_json))));
        change.head = Some(Head { node, state_node: node, is_asking: closing.is_asking });
        change
    }

    fn graft(&mut self, messages: &[&Message], unchanged: usize, author: Author) -> TreeChange {
        let mut change = TreeChange { title: title_of(messages), ..TreeChange::default() };
        let mut writes = Writes { packer: &mut self.packer, change: &mut change };
        let unchanged = self.grafter.graft(messages, unchanged, author, &mut writes);
        if let Some(kept) = &mut self.kept {
            kept.input.on_path.take_if(|sent| sent.count > unchanged);
        }
        change
    }
}

/// Turns the hub's links in the input's messages and state back into the values that they stand for.
fn restore_links<R: ThreadRows, E: From<R::Error> + From<Violation>>(
    store: &R,
    input: &mut RunInput,
    max_bytes: usize,
) -> Result<(), E> {
    for name in ["messages", "state"] {
        let json = input.get(name).unwrap_or_default();
        let values = store.linked_values(json)?;
        if values.bytes() > 0 {
            let restored = Link::restore(json, &values, max_bytes)?;
            input.set_json(name, restored);
        }
    }
    Ok(())
}

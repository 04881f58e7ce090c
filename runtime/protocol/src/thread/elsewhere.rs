//! What an input has of the branches that the thread's head is not on.

use foldhash::{HashMap, HashSet};

use super::matching::is_optional;
use super::{NodeId, RefusedAnswer, StoredThread, ThreadRows};
use crate::event::Violation;
use crate::input::RunInput;
use crate::types::{Message, Role};

impl StoredThread {
    /// Fails if `input` answers a question of another branch. Its agent may since have asked
    /// something else under the same id, so the thread's head has to be moved there first.
    pub fn check_branch_of_answers<R: ThreadRows, E>(
        &self,
        store: &R,
        input: &RunInput,
    ) -> Result<(), E>
    where
        E: From<R::Error> + From<Violation> + From<RefusedAnswer>,
    {
        let has_answers = !self.saved.answers_in(input)?.is_empty();
        if has_answers && self.other_branch_of(store, &input.messages()?)?.is_some() {
            return Err(RefusedAnswer::Stale.into());
        }
        Ok(())
    }

    /// The leaf of another branch, if the newest stored message in `sent` is there.
    fn other_branch_of<R: ThreadRows>(
        &self,
        store: &R,
        sent: &[Message],
    ) -> Result<Option<NodeId>, R::Error> {
        if self.path.len() == self.rows.len() || self.is_trial {
            return Ok(None);
        }
        let mut nodes: HashMap<&str, NodeId> =
            self.rows.iter().map(|row| (&*row.message_id, row.node)).collect();
        nodes.extend(
            self.path.iter().map(|&node| (&*self.rows[node as usize - 1].message_id, node)),
        );
        let mut newest_first = sent.iter().rev().filter(|message| !is_optional(message));
        let named = newest_first.find_map(|message| nodes.get(&*message.id).copied());
        let Some(named) = named.filter(|node| !self.path.contains(node)) else { return Ok(None) };
        let with_state: HashSet<NodeId> = store.state_nodes()?.into_iter().collect();
        let leaf = self.newest_leaf(named, &with_state);
        // No run has ended on a branch that a snapshot left out, so its client has missed that.
        Ok(with_state.contains(&leaf).then_some(leaf))
    }

    /// A page that keeps a tree of its own switches branches without telling anyone.
    pub(super) fn go_to_branch_of<R: ThreadRows>(
        &mut self,
        store: &R,
        sent: &[Message],
    ) -> Result<(), R::Error> {
        let Some(leaf) = self.other_branch_of(store, sent)? else { return Ok(()) };
        self.path = self.tree.path_to(leaf);
        let with_state = store.state_nodes()?.into_iter().collect();
        self.saved = self.state_of_path(store, &self.path, &with_state)?;
        self.saved.transcript.messages = self.read_messages(store, &self.path)?;
        Ok(())
    }

    /// The ids of the messages in `sent` that the thread has only on other branches. Some pages
    /// number their messages, so a user's words under such an id may still be new. And what the
    /// user has just sent is for the agent in any case.
    pub(super) fn ids_elsewhere<'s, R: ThreadRows>(
        &self,
        store: &R,
        sent: &'s [Message],
    ) -> Result<HashSet<&'s str>, R::Error> {
        let on_path: HashSet<&str> = self.saved.messages().iter().map(|held| &*held.id).collect();
        let mut off_path: HashMap<&str, &Message> = (sent.iter().map(|one| (&*one.id, one)))
            .filter(|(id, _)| !on_path.contains(id))
            .collect();
        let newest = sent.iter().rfind(|message| !is_optional(message));
        if let Some(newest) = newest.filter(|newest| newest.role == Role::User) {
            off_path.remove(&*newest.id);
        }
        self.ids_of_stored_copies(store, &off_path, |copy, stored| {
            copy.role != Role::User || copy.text() == stored.text()
        })
    }

    /// The ids of the results in `sent` that the thread has since replaced. CopilotKit sends an
    /// approval as its call's result too, and keeps that one when the agent gives the real one.
    pub(super) fn replaced_results<'s, R: ThreadRows>(
        &self,
        store: &R,
        sent: &'s [Message],
    ) -> Result<HashSet<&'s str>, R::Error> {
        let is_result = |message: &&Message| message.role == Role::Tool;
        let held = self.saved.messages().iter().filter(is_result);
        let held: HashMap<&str, &Message> = held.map(|one| (&*one.id, one)).collect();
        let differs =
            |copy: &&Message| held.get(&*copy.id).is_some_and(|it| it.text() != copy.text());
        let copies: HashMap<&str, &Message> =
            sent.iter().filter(is_result).filter(differs).map(|one| (&*one.id, one)).collect();
        self.ids_of_stored_copies(store, &copies, |copy, stored| copy.text() == stored.text())
    }

    /// The ids of those of `sent` for which `is_copy` holds with a stored message of the same id, on
    /// any branch.
    fn ids_of_stored_copies<'s, R: ThreadRows>(
        &self,
        store: &R,
        sent: &HashMap<&str, &'s Message>,
        is_copy: impl Fn(&Message, &Message) -> bool,
    ) -> Result<HashSet<&'s str>, R::Error> {
        let rows = self.rows.iter().filter(|row| sent.contains_key(&*row.message_id));
        let nodes: Vec<NodeId> = rows.map(|row| row.node).collect();
        let ids = self.read_messages(store, &nodes)?.into_iter().filter_map(|stored| {
            let copy = *sent.get(&*stored.id)?;
            is_copy(copy, &stored).then_some(&*copy.id)
        });
        Ok(ids.collect())
    }

    /// The id of the newest answer in `sent`, if another branch has that answer under another id. An
    /// agent's last snapshot may rename what it has streamed, and the client may have missed that.
    pub(super) fn renamed_elsewhere<'s, R: ThreadRows>(
        &self,
        store: &R,
        sent: &'s [Message],
    ) -> Result<Option<&'s str>, R::Error> {
        let answer = sent.iter().rfind(|message| message.role == Role::Assistant);
        let is_unknown = |answer: &&Message| self.message_ids().all(|id| id != answer.id);
        let Some(answer) = answer.filter(is_unknown) else { return Ok(None) };
        let on_path: HashSet<&NodeId> = self.path.iter().collect();
        let nodes = self.rows.iter().map(|row| row.node).filter(|node| !on_path.contains(node));
        let elsewhere = self.read_messages(store, &nodes.collect::<Vec<_>>())?;
        let text = answer.text();
        let is_whole = |one: &Message| one.role == answer.role && one.text().starts_with(&*text);
        Ok((!text.is_empty() && elsewhere.iter().any(is_whole)).then_some(&answer.id))
    }
}

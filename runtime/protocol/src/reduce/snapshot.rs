//! Applying a `MESSAGES_SNAPSHOT`. Clients reconcile their messages with it, and do not simply
//! replace them.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use crate::json;
use crate::types::{JsonMap, Message, Role};

/// What counts of a `MESSAGES_SNAPSHOT`.
#[derive(Deserialize)]
pub(crate) struct Snapshot {
    pub messages: Vec<Message>,
    metadata: Option<JsonMap>,
}

/// The types of activity of which a snapshot's metadata says that it lists every one.
enum Authority {
    All,
    Types(HashSet<String>),
}

/// Messages that the snapshot lists keep their position, those that it lacks are removed, and new
/// ones are added at the end.
pub(super) fn reconcile(held: Vec<Message>, snapshot: Snapshot) -> Vec<Message> {
    let has = |role| snapshot.messages.iter().any(|message| message.role == role);
    let has_activity = has(Role::Activity);
    let has_reasoning = has(Role::Reasoning);
    let authority = snapshot.authority();
    // Agents seldom store reasoning or activities, so a snapshot that has none leaves the held ones
    // alone.
    let survives = |message: &Message| match message.role {
        Role::Reasoning => !has_reasoning,
        Role::Activity => match &authority {
            None => !has_activity,
            Some(Authority::All) => false,
            Some(Authority::Types(types)) => {
                message.activity_type.as_ref().is_none_or(|own| !types.contains(own))
            }
        },
        _ => false,
    };
    let listed: HashMap<&str, &Message> =
        snapshot.messages.iter().map(|message| (&*message.id, message)).collect();
    let keep = |message: Message| match listed.get(&*message.id) {
        Some(&listed) => Some(listed.clone()),
        None => survives(&message).then_some(message),
    };
    let mut messages: Vec<Message> = held.into_iter().filter_map(keep).collect();
    let kept: HashSet<String> = messages.iter().map(|message| message.id.clone()).collect();
    messages.extend(snapshot.messages.into_iter().filter(|message| !kept.contains(&message.id)));
    move_results_to_calls(messages)
}

impl Snapshot {
    /// Returns `None` if the metadata does not say. A malformed declaration names no type.
    fn authority(&self) -> Option<Authority> {
        let declaration = self.metadata.as_ref()?.member("@ag-ui/client")?.node();
        let Some(declaration) = declaration.object() else {
            return Some(Authority::Types(HashSet::default()));
        };
        let types = declaration.get("authoritativeActivityTypes")?;
        Some(match types.is_null() {
            true => Authority::All,
            false => Authority::Types(json::decode(&types.text()).unwrap_or_default()),
        })
    }
}

/// Whether a message begins a new turn, and so separates a call from a result that follows.
fn begins_turn(message: &Message) -> bool {
    !matches!(message.role, Role::Tool | Role::Activity | Role::Reasoning)
}

/// Moves each misplaced tool result back after its call, but before any reasoning that ends that
/// turn.
pub(crate) fn move_results_to_calls(messages: Vec<Message>) -> Vec<Message> {
    let callers = callers_of_misplaced_results(&messages);
    if callers.is_empty() {
        return messages;
    }
    let mut moved: HashMap<usize, Vec<Message>> = HashMap::default();
    let mut turns: Vec<(usize, Vec<Message>)> = Vec::new();
    for (index, message) in messages.into_iter().enumerate() {
        match (callers.get(&index), turns.last_mut()) {
            (Some(&caller), _) => moved.entry(caller).or_default().push(message),
            (None, Some((_, turn))) if !begins_turn(&message) => turn.push(message),
            (None, _) => turns.push((index, vec![message])),
        }
    }
    let insert_results = |(caller, mut turn): (usize, Vec<Message>)| {
        let tail =
            turn.iter().enumerate().rev().take_while(|(_, message)| {
                matches!(message.role, Role::Activity | Role::Reasoning)
            });
        let at = tail
            .filter(|(_, message)| message.role == Role::Reasoning)
            .last()
            .map_or(turn.len(), |(at, _)| at);
        turn.splice(at..at, moved.remove(&caller).unwrap_or_default());
        turn
    };
    turns.into_iter().flat_map(insert_results).collect()
}

/// The uses of one call id, as positions in the list.
#[derive(Default)]
struct Uses {
    call_count: usize,
    unanswered: Vec<usize>,
    /// Results that come after a call, but in another turn.
    late: Vec<usize>,
    /// The first result that comes before any call.
    early: Option<usize>,
}

/// Maps the position of each misplaced result to the position of the message that made its call.
fn callers_of_misplaced_results(messages: &[Message]) -> HashMap<usize, usize> {
    let mut calls: HashMap<&str, Uses> = HashMap::default();
    let mut turn = None;
    for (index, message) in messages.iter().enumerate() {
        if begins_turn(message) {
            turn = Some(index);
        }
        for call in message.calls() {
            let uses = calls.entry(&call.id).or_default();
            uses.call_count += 1;
            uses.unanswered.push(index);
        }
        let Some(uses) = message.tool_call_id.as_deref().map(|id| calls.entry(id).or_default())
        else {
            continue;
        };
        if uses.call_count == 0 {
            uses.early.get_or_insert(index);
        } else if uses.unanswered.pop_if(|caller| Some(*caller) == turn).is_none()
            && !uses.unanswered.is_empty()
        {
            uses.late.push(index);
        }
    }

    let mut callers = HashMap::default();
    for Uses { call_count, mut unanswered, late, early } in calls.into_values() {
        for result in late.into_iter().rev() {
            unanswered.truncate(unanswered.partition_point(|&caller| caller < result));
            callers.extend(unanswered.pop().map(|caller| (result, caller)));
        }
        if call_count == 1 {
            callers.extend(early.zip(unanswered.pop()));
        }
    }
    callers
}

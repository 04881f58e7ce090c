//! `MESSAGES_SNAPSHOT`, which reconciles the held messages and does not simply replace them.

use foldhash::{HashMap, HashSet};

use crate::types::{Message, MessagesSnapshot, Role, Value};

/// Held messages stay where they are, those that the snapshot lacks go, and new ones come last.
pub(super) fn reconcile(held: Vec<Message>, snapshot: MessagesSnapshot) -> Vec<Message> {
    let has = |role| snapshot.messages.iter().any(|message| message.role == role);
    let (has_activity, has_reasoning) = (has(Role::Activity), has(Role::Reasoning));
    // Agents seldom keep these two roles, so a snapshot with none of them says nothing of them.
    let is_spared = |message: &Message| match message.role {
        Role::Reasoning => !has_reasoning,
        Role::Activity => {
            !speaks_for(&snapshot, message.activity_type.as_deref()).unwrap_or(has_activity)
        }
        _ => false,
    };
    let restated: HashMap<&str, &Message> =
        snapshot.messages.iter().map(|message| (&*message.id, message)).collect();
    let keep = |message: Message| match restated.get(&*message.id) {
        Some(&restated) => Some(restated.clone()),
        None => is_spared(&message).then_some(message),
    };
    let mut messages: Vec<Message> = held.into_iter().filter_map(keep).collect();
    let kept: HashSet<String> = messages.iter().map(|message| message.id.clone()).collect();
    messages.extend(snapshot.messages.into_iter().filter(|message| !kept.contains(&message.id)));
    reunite_results(messages)
}

/// Whether the snapshot declares itself complete for this activity type, if it declares anything.
fn speaks_for(snapshot: &MessagesSnapshot, activity_type: Option<&str>) -> Option<bool> {
    let Some(declaration) = snapshot.metadata.as_ref()?.get("@ag-ui/client")?.as_object() else {
        return Some(false);
    };
    Some(match declaration.get("authoritativeActivityTypes")? {
        Value::Null => true,
        Value::Array(types) => {
            types.iter().all(Value::is_string)
                && types.iter().any(|one| one.as_str() == activity_type)
        }
        _ => false,
    })
}

/// Whether a message begins a new turn, and so parts a call from a result that follows.
fn is_turn(message: &Message) -> bool {
    !matches!(message.role, Role::Tool | Role::Activity | Role::Reasoning)
}

/// Moves each stray result back behind its call, ahead of any reasoning that ends that turn.
fn reunite_results(messages: Vec<Message>) -> Vec<Message> {
    let issuers = issuers_of_strays(&messages);
    if issuers.is_empty() {
        return messages;
    }
    let mut owed: HashMap<usize, Vec<Message>> = HashMap::default();
    let mut turns: Vec<(usize, Vec<Message>)> = Vec::new();
    for (index, message) in messages.into_iter().enumerate() {
        match (issuers.get(&index), turns.last_mut()) {
            (Some(&issuer), _) => owed.entry(issuer).or_default().push(message),
            (None, Some((_, turn))) if !is_turn(&message) => turn.push(message),
            (None, _) => turns.push((index, vec![message])),
        }
    }
    let settle = |(issuer, mut turn): (usize, Vec<Message>)| {
        let tail =
            turn.iter().enumerate().rev().take_while(|(_, message)| {
                matches!(message.role, Role::Activity | Role::Reasoning)
            });
        let at = tail
            .filter(|(_, message)| message.role == Role::Reasoning)
            .last()
            .map_or(turn.len(), |(at, _)| at);
        turn.splice(at..at, owed.remove(&issuer).unwrap_or_default());
        turn
    };
    turns.into_iter().flat_map(settle).collect()
}

/// The uses of one call id, as positions in the list.
#[derive(Default)]
struct Uses {
    issued: usize,
    unanswered: Vec<usize>,
    /// Results that come after a call, but in another turn.
    late: Vec<usize>,
    /// The first result that comes before any call.
    early: Option<usize>,
}

/// For each result that is apart from its call, the position of the message that made the call.
fn issuers_of_strays(messages: &[Message]) -> HashMap<usize, usize> {
    let mut calls: HashMap<&str, Uses> = HashMap::default();
    let mut turn = None;
    for (index, message) in messages.iter().enumerate() {
        if is_turn(message) {
            turn = Some(index);
        }
        for call in message.calls() {
            let uses = calls.entry(&call.id).or_default();
            uses.issued += 1;
            uses.unanswered.push(index);
        }
        let Some(uses) = message.tool_call_id.as_deref().map(|id| calls.entry(id).or_default())
        else {
            continue;
        };
        if uses.issued == 0 {
            uses.early.get_or_insert(index);
        } else if uses.unanswered.pop_if(|issuer| Some(*issuer) == turn).is_none()
            && !uses.unanswered.is_empty()
        {
            uses.late.push(index);
        }
    }

    let mut issuers = HashMap::default();
    for Uses { issued, mut unanswered, late, early } in calls.into_values() {
        for result in late.into_iter().rev() {
            unanswered.truncate(unanswered.partition_point(|&issuer| issuer < result));
            issuers.extend(unanswered.pop().map(|issuer| (result, issuer)));
        }
        if issued == 1 {
            issuers.extend(early.zip(unanswered.pop()));
        }
    }
    issuers
}

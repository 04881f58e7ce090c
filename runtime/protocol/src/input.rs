//! A run's input as the hub relays it: checked and completed, but otherwise as the client sent it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::event::ids::IdGenerator;
use crate::event::shape::{self, Fill};
use crate::event::{Code, Limits, PROTOCOL_VERSION, Violation};
use crate::json::{self, Node, Object};
use crate::types::{Json, Message, RunAgentInput};

/// A valid `RunAgentInput` as JSON. Unknown members and `forwardedProps` keep their bytes.
///
/// Clones share the text of each member.
#[derive(Debug, Clone)]
pub struct RunInput {
    /// Each member's name and JSON. No name is repeated.
    members: Vec<(Arc<str>, Arc<String>)>,
}

impl RunInput {
    /// Parses a request body. Missing fields are filled in, and missing ids are made from
    /// `id_seed`. It also accepts snake_case keys, a `context` object and 0.x binary parts.
    pub fn parse(body: &[u8], id_seed: &str, limits: &Limits) -> Result<Self, Violation> {
        let invalid = |error: &dyn std::fmt::Display| {
            Violation::new(Code::InvalidJson, format!("the input is not a JSON object: {error}"))
        };
        let text = str::from_utf8(json::without_bom(body)).map_err(|error| invalid(&error))?;
        let mut sent =
            Object::parse_up_to(text, limits.max_input_members).map_err(|error| invalid(&error))?;
        if json::nests_deeper(text, limits.nesting()) {
            return Err(Violation::too_deep("the input", limits.nesting()));
        }
        if let Some(context) = sent.get("context").and_then(|context| context_list(context, limits))
        {
            sent.set("context", context?);
        }
        // The run's pipeline gets the same seed, and the suffix keeps their ids apart.
        let mut ids = IdGenerator::new(&format!("{id_seed}-input"));
        let mut fields = shape::complete_input(&sent, limits, &mut |fill| match fill {
            Fill::ThreadId | Fill::RunId => Some(json::quote(id_seed)),
            _ => Some(json::quote(&ids.fresh())),
        })?;
        let checked = ["threadId", "messages", "state", "forwardedProps", "resume", "runbus"];
        drop_other_spellings(&mut fields, &checked);
        for (name, empty) in
            [("tools", "[]"), ("context", "[]"), ("state", "{}"), ("forwardedProps", "{}")]
        {
            if fields.get(name).is_none() {
                fields.set(name, empty);
            }
        }
        if fields.get("state").is_some_and(|state| state.len() > limits.max_state_bytes) {
            return Err(Violation::too_large("the state", limits.max_state_bytes));
        }
        let members = fields.into_iter().map(|(name, json)| (name.into(), shared(json.into())));
        Ok(Self { members: members.collect() })
    }

    /// The conversation that the run belongs to.
    pub fn thread_id(&self) -> Cow<'_, str> {
        self.get("threadId").and_then(json::unquote).unwrap_or_default()
    }

    /// The id that the client gave the run.
    pub fn run_id(&self) -> Cow<'_, str> {
        self.get("runId").and_then(json::unquote).unwrap_or_default()
    }

    /// Whether the sender speaks 0.x, which declares no version.
    pub fn is_from_old_client(&self) -> bool {
        self.get("protocolVersion").is_none()
    }

    /// The ids of the interrupts that this input answers.
    pub(crate) fn answered_interrupts(&self) -> Vec<String> {
        let id = |entry: Object<'_>| entry.text("interruptId").map(Cow::into_owned);
        json::objects(self.get("resume")).filter_map(id).collect()
    }

    /// Removes the answers to all interrupts but `kept`.
    pub(crate) fn keep_answers(&mut self, kept: &[String]) {
        let is_kept = |entry: &Object<'_>| {
            entry.text("interruptId").is_some_and(|id| kept.iter().any(|kept| *kept == id))
        };
        let entries = json::objects(self.get("resume")).filter(is_kept);
        let entries: Vec<String> = entries
            .map(|mut entry| {
                drop_other_spellings(&mut entry, &["interruptId", "status"]);
                entry.to_json()
            })
            .collect();
        if entries.is_empty() {
            self.remove("resume")
        } else {
            self.set_json("resume", json::array(entries))
        }
    }

    /// Sets a top-level member, in place of any that the client sent under that name.
    pub fn set(&mut self, name: &'static str, value: &impl serde::Serialize) {
        self.set_json(name, json::encode(value));
    }

    /// The input as an agent must get it: with a version, and without activity messages.
    #[must_use]
    pub fn for_agent(mut self) -> Self {
        if self.is_from_old_client() {
            self.set("protocolVersion", &PROTOCOL_VERSION);
        }
        let messages = self.get("messages").unwrap_or("[]");
        if json::contains(messages, "\"activity\"") {
            let kept =
                self.message_texts().into_iter().filter(|message| !has_role(message, "activity"));
            let kept = json::array(kept);
            self.set_json("messages", kept);
        }
        self
    }

    /// Removes the first messages, as far as `earlier` begins with the very same. Returns how many.
    pub fn remove_repeated_messages(&mut self, earlier: &Self) -> usize {
        let own = self.message_texts();
        let repeats = own
            .iter()
            .zip(earlier.message_texts())
            .take_while(|(own, other)| **own == *other)
            .count();
        self.set_json("messages", json::array(&own[repeats..]));
        repeats
    }

    /// Reverses [`Self::remove_repeated_messages`]. Returns `false` if `earlier` has too few.
    pub fn restore_repeated_messages(&mut self, earlier: &Self, repeats: usize) -> bool {
        let earlier = earlier.message_texts();
        let Some(repeated) = earlier.get(..repeats) else { return false };
        self.set_json("messages", json::array(repeated.iter().chain(&self.message_texts())));
        true
    }

    pub(crate) fn message_texts(&self) -> Vec<&str> {
        self.get("messages").and_then(json::elements).unwrap_or_default()
    }

    /// The size of an input of long texts that would take as much memory to begin a run from. A short
    /// message takes twenty times its JSON, so [`Self::size`] alone says too little.
    pub fn weight(&self) -> usize {
        /// What a message, a call or a part counts for, with its entries in tables and its row.
        const OBJECT_BYTES: usize = 200;
        // Each of those has one of these keys. One that is found in other text only errs on the
        // safe side.
        let messages = self.get("messages").unwrap_or_default().as_bytes();
        let count = |key: &str| memchr::memmem::find_iter(messages, key).count();
        self.size() + (count("\"role\"") + count("\"type\"")) * OBJECT_BYTES
    }

    /// The approximate length of [`Self::to_json`].
    pub fn size(&self) -> usize {
        self.members.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// The input as one line of JSON.
    pub fn to_json(&self) -> String {
        let members = self.members.iter().map(|(name, json)| (&**name, json::on_one_line(json)));
        members.fold(Object::default(), |all, (name, json)| all.and(name, json)).to_json()
    }

    /// The same, with what `write` makes of each member's name and JSON.
    pub(crate) fn to_json_with(
        &self,
        mut write: impl FnMut(&str, &Arc<String>) -> String,
    ) -> String {
        let written = self.members.iter().map(|(name, json)| match json::on_one_line(json) {
            Cow::Borrowed(_) => (&**name, write(name, json)),
            Cow::Owned(line) => (&**name, write(name, &line.into())),
        });
        written.fold(Object::default(), |all, (name, json)| all.and(name, json)).to_json()
    }

    /// The input as Rust values, without the fields that AG-UI 1.0 does not describe.
    pub fn to_typed(&self) -> Result<RunAgentInput, Violation> {
        // The members that may be large are read one by one, so that they are copied only once.
        let rest = self.object().without("state").without("forwardedProps").with("messages", "[]");
        let mut typed: RunAgentInput = decode(&shape::strip_input(&rest)?.to_json())?;
        typed.messages = self.messages()?;
        typed.state = self.free_form("state");
        typed.forwarded_props = self.free_form("forwardedProps");
        Ok(typed)
    }

    /// The messages, without the fields that AG-UI 1.0 does not describe.
    pub fn messages(&self) -> Result<Vec<Message>, Violation> {
        Self::read_messages(self.get("messages").unwrap_or("[]"))
    }

    /// The same for a `list` of messages that an input has.
    pub(crate) fn read_messages(list: &str) -> Result<Vec<Message>, Violation> {
        let input =
            Object::from_iter([("threadId", "\"\""), ("runId", "\"\""), ("messages", list)]);
        let stripped = shape::strip_input(&input)?;
        let texts = stripped.get("messages").and_then(json::elements).unwrap_or_default();
        // A message is large, so a long list gets room for the answer now, and is not copied for it.
        let mut messages = Vec::with_capacity(texts.len() + texts.len() / 16);
        for text in texts {
            messages.push(decode(text)?);
        }
        Ok(messages)
    }

    /// The text of the newest user message; empty if there is none.
    pub fn last_user_text(&self) -> String {
        let newest = self.message_texts().into_iter().rfind(|message| has_role(message, "user"));
        let Some(newest) = newest.and_then(|newest| Object::parse(newest).ok()) else {
            return String::new();
        };
        let parts = json::objects(newest.get("content"));
        let texts = parts.filter(|part| part.text("type").as_deref() == Some("text"));
        let texts = texts.filter_map(|part| part.parsed_text("text"));
        newest.text("content").into_iter().chain(texts).collect()
    }

    /// The state. One that is `null` counts as an empty object.
    pub(crate) fn state(&self) -> Json {
        self.free_form("state").unwrap_or_else(Json::empty_object)
    }

    /// The JSON of a top-level member.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.shared(name).map(|json| json.as_str())
    }

    /// The same as the text that clones share.
    pub(crate) fn shared(&self, name: &str) -> Option<&Arc<String>> {
        self.members.iter().find(|(held, _)| **held == *name).map(|(_, json)| json)
    }

    fn free_form(&self, name: &str) -> Option<Json> {
        Node::parse(self.get(name)?).ok().filter(|value| !value.is_null()).map(Json::from)
    }

    pub(crate) fn set_json(&mut self, name: &str, json: String) {
        match self.members.iter_mut().find(|(held, _)| **held == *name) {
            Some((_, held)) => *held = shared(json),
            None => self.members.push((name.into(), shared(json))),
        }
    }

    fn remove(&mut self, name: &str) {
        self.members.retain(|(held, _)| **held != *name);
    }

    fn object(&self) -> Object<'_> {
        self.members.iter().map(|(name, json)| (&**name, json.as_str())).collect()
    }
}

fn shared(mut json: String) -> Arc<String> {
    json.shrink_to_fit();
    Arc::new(json)
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Violation> {
    json::decode(json)
        .map_err(|error| Violation::new(Code::InvalidField, format!("the input: {error}")))
}

fn has_role(message: &str, role: &str) -> bool {
    Object::parse(message).is_ok_and(|message| message.text("role").as_deref() == Some(role))
}

/// Removes repeated keys, and other spellings of the names that the hub has `checked` or sets. An
/// agent might otherwise read a value that the hub never saw: agents differ on which of two equal
/// keys counts, and some read keys in any letter case.
fn drop_other_spellings(object: &mut Object<'_>, checked: &[&str]) {
    object.retain(|name| checked.iter().all(|own| name == *own || !json::spelled_alike(name, own)));
    object.drop_repeated_keys();
}

/// Converts an object of descriptions and values to a list of context entries. Returns `None` if
/// `context` is no object.
fn context_list(context: &str, limits: &Limits) -> Option<Result<String, Violation>> {
    let limit = limits.max_input_members;
    let context = Object::parse_up_to(context, limit).ok()?;
    if context.len() > limit {
        let problem = format!("the input: context has more than {limit} members");
        return Some(Err(Violation::new(Code::LimitExceeded, problem)));
    }
    let entry = |(description, value): (&str, &str)| {
        let value = if value == "null" { "\"\"" } else { value };
        Object::default().with_text("description", description).with("value", value).to_json()
    };
    Some(Ok(json::array(context.iter().map(entry))))
}

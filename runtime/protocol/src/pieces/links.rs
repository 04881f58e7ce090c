//! The URLs that stand for large values in an event that would be too large for a client.
//!
//! A *link* is `BASE/v1/values/LABEL/ID`. The id is that of the value's piece, and is what makes the
//! URL unguessable. The label names the thread, and says what stood where the link is, so that the
//! hub can put exactly that back.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::base64_runs::{MIN_VALUE_BYTES, Spelling, large_values};
use super::id::ID_LEN;
use super::{PieceId, PieceKey, Pieces};
use crate::event::{Code, Violation};
use crate::json::{self, Container, Node};
use crate::types::Json;

const PATH: &str = "/v1/values/";
/// What comes before a value in a `data:` URL, or before a link's path, is no longer than this.
const MAX_PREFIX_BYTES: usize = 512;
const DATA_SCHEME: &str = "data:";
const BASE64_MARK: &str = ";base64,";

/// Makes the links to one thread's values.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the thread, and its key")]
pub struct Linker {
    /// The hub's URL as the viewer reaches it, with no slash at its end.
    pub base_url: String,
    pub tenant: String,
    pub thread_id: String,
    pub key: PieceKey,
}

/// What a link says.
#[derive(Debug, Clone, PartialEq)]
pub struct Link {
    label: Label,
    /// The piece that holds the value, as base64.
    pub id: PieceId,
}

/// Links are stored in events, so this form must not change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Label {
    #[serde(rename = "n")]
    tenant: String,
    #[serde(rename = "t")]
    thread_id: String,
    #[serde(rename = "m")]
    media_type: String,
    /// Whether the value was in a `data:` URL, all of which the link has replaced.
    #[serde(rename = "d")]
    was_url: bool,
}

impl Linker {
    /// Replaces the large values in `value` with links. `accepts` is asked about each, and is given
    /// its id and its text.
    pub fn link(&self, value: &mut Json, accepts: &mut dyn FnMut(PieceId, &str) -> bool) {
        self.link_node(value.node_mut().0, accepts);
    }

    pub(crate) fn link_node(
        &self,
        value: &mut Node,
        accepts: &mut dyn FnMut(PieceId, &str) -> bool,
    ) {
        let is_long = |value: &Node| value.bytes() >= MIN_VALUE_BYTES;
        if !is_long(value) {
            return;
        }
        let Some(members) = value.container_mut() else {
            return self.link_text(value, "", accepts);
        };
        if text_of(members, "type").is_some_and(|kind| kind == "data")
            && let Some(mut text) = members.get("value").filter(|text| text.as_str().is_some())
        {
            self.link_text(&mut text, &text_of(members, "mimeType").unwrap_or_default(), accepts);
            if text.as_str().is_some_and(|text| is_one_link(&text)) {
                members.set("type", Node::string("url"));
            }
            members.set("value", text);
            return;
        }
        members.update_where(is_long, |member| self.link_node(member, accepts));
    }

    fn link_text(
        &self,
        string: &mut Node,
        media_type: &str,
        accepts: &mut dyn FnMut(PieceId, &str) -> bool,
    ) {
        let Some(text) = string.as_str() else { return };
        let mut linked = String::new();
        let mut copied = 0;
        for value in large_values(&text, Spelling::Plain) {
            let id = self.key.id_of(&text[value.clone()]);
            if !accepts(id, &text[value.clone()]) {
                continue;
            }
            let before = &text[copied..value.start];
            let in_url = split_data_url(before);
            let (before, media_type) = in_url.unwrap_or((before, media_type));
            let label = Label {
                tenant: self.tenant.clone(),
                thread_id: self.thread_id.clone(),
                media_type: media_type.to_owned(),
                was_url: in_url.is_some(),
            };
            let label = BASE64_URL_SAFE_NO_PAD.encode(json::encode(&label));
            linked.extend([before, &self.base_url, PATH, &label, "/", &id.to_string()]);
            copied = value.end;
        }
        if copied > 0 {
            *string = Node::string(&(linked + &text[copied..]));
        }
    }
}

/// Splits text that ends with `data:MEDIA_TYPE;base64,` into what comes before that, and the type.
fn split_data_url(text: &str) -> Option<(&str, &str)> {
    let (before, media_type) = text.strip_suffix(BASE64_MARK)?.rsplit_once(DATA_SCHEME)?;
    (media_type.len() <= MAX_PREFIX_BYTES).then_some((before, media_type))
}

impl Link {
    /// Reads the last two segments of a link's path.
    pub fn parse(label: &str, id: &str) -> Option<Self> {
        let label = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(label).ok()?).ok()?;
        Some(Self { label, id: PieceId::parse(id)? })
    }

    /// The tenant of the value's thread.
    pub fn tenant(&self) -> &str {
        &self.label.tenant
    }

    /// The value's thread.
    pub fn thread_id(&self) -> &str {
        &self.label.thread_id
    }

    /// The type that the value was said to have. Anyone who has a link can change it.
    pub fn media_type(&self) -> &str {
        &self.label.media_type
    }

    /// The ids of the values that `text` has links to, each once.
    pub fn ids_in(text: &str) -> Vec<PieceId> {
        let mut ids: Vec<PieceId> = links_in(text).map(|(_, link)| link.id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Returns `json` with the `values` in place of their links. Other links stay. It fails if that
    /// would add more than `max_bytes`, since a short text can repeat a link many times.
    pub fn restore(json: &str, values: &Pieces, max_bytes: usize) -> Result<String, Violation> {
        let added = links_in(json).filter_map(|(_, link)| values.get(link.id)).map(str::len);
        if added.fold(0, usize::saturating_add) > max_bytes {
            return Err(Violation::too_large("what the links stand for", max_bytes));
        }
        let mut value = Node::parse(json)
            .map_err(|error| Violation::new(Code::InvalidJson, error.to_string()))?;
        restore_in(&mut value, values);
        Ok(value.text().into())
    }
}

fn restore_in(value: &mut Node, values: &Pieces) {
    let Some(members) = value.container_mut() else { return restore_text(value, values) };
    let is_bare = |link: &Link| !link.label.was_url && values.get(link.id).is_some();
    if text_of(members, "type").is_some_and(|kind| kind == "url")
        && let Some(text) = text_of(members, "value").filter(|text| is_one_link(text))
        && let Some((_, link)) = links_in(&text).find(|(_, link)| is_bare(link))
    {
        members.set("type", Node::string("data"));
        // A source of data needs a type, and a client may have dropped that of a URL.
        if members.find("mimeType").is_none() {
            members.set("mimeType", Node::string(&link.label.media_type));
        }
    }
    let may_have_links = |member: &Node| match member {
        Node::Text(json) => json.contains(PATH),
        Node::Open(_) => true,
    };
    members.update_where(may_have_links, |member| restore_in(member, values));
}

fn text_of(object: &Container, key: &str) -> Option<String> {
    Some(object.get(key)?.as_str()?.into_owned())
}

fn restore_text(string: &mut Node, values: &Pieces) {
    let Some(text) = string.as_str() else { return };
    let mut restored = String::new();
    let mut copied = 0;
    for (place, Link { label, id }) in links_in(&text) {
        let Some(value) = values.get(id) else { continue };
        restored.push_str(&text[copied..place.start]);
        if label.was_url {
            restored.extend([DATA_SCHEME, &label.media_type, BASE64_MARK]);
        }
        restored.push_str(value);
        copied = place.end;
    }
    if copied > 0 {
        *string = Node::string(&(restored + &text[copied..]));
    }
}

fn is_one_link(text: &str) -> bool {
    links_in(text).next().is_some_and(|(place, _)| place == (0..text.len()))
}

/// Each link in `text`, with its place. The base may be any, since a hub can have several addresses.
fn links_in(text: &str) -> impl Iterator<Item = (Range<usize>, Link)> {
    let mut reached = 0;
    memchr::memmem::find_iter(text.as_bytes(), PATH).filter_map(move |path| {
        let (label, rest) = text[path + PATH.len()..].split_once('/')?;
        let link = Link::parse(label, rest.get(..ID_LEN)?)?;
        let start = path - base_len(text.get(reached..path)?);
        reached = path + PATH.len() + label.len() + 1 + ID_LEN;
        Some((start..reached, link))
    })
}

/// The length of the URL with which `text` ends, or 0 if it ends with none.
fn base_len(text: &str) -> usize {
    let near = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_PREFIX_BYTES))..];
    let scheme = near.rfind("http://").max(near.rfind("https://"));
    let base = scheme.map_or("", |at| &near[at..]);
    if base.contains([' ', '"', '\n', '(', ')']) { 0 } else { base.len() }
}

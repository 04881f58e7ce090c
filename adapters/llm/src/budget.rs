//! Keeping a request within what the model has room for. The thread itself loses nothing.
//!
//! An exchange is a user's message, or the model's message with its calls' results. The oldest
//! exchanges go first, and go whole, so a call is never parted from its result. The user's newest
//! message and the newest exchange always stay.
//!
//! They go a quarter of the room at a time. So the conversation begins alike for many turns, and the
//! provider's cache of it stays good.

use quick_cache::sync::Cache;
use runbus_protocol::types::{Message, Role};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::error::{Error, Rejection};
use crate::history::{self, Exchange};
use crate::provider::without_reasoning;
use crate::text::start_of;

/// Prose has about four bytes for a token, and code and JSON about three.
pub(crate) const BYTES_PER_TOKEN: usize = 3;
const IMAGE_BYTES: usize = 1500 * BYTES_PER_TOKEN;
/// The estimated size of the role and the delimiters around a message or a call.
const FRAMING_BYTES: usize = 4 * BYTES_PER_TOKEN;
const CUT_MARK: &str = "\n[The rest was cut.]";
/// A result that is cut shorter than this is of no use.
const MIN_RESULT_BYTES: usize = 300;

const SUMMARY_HEADING: &str = "A summary of the conversation so far:\n";
const MIN_SUMMARY_BYTES: usize = 100;
const MAX_SUMMARY_BYTES: usize = 16 << 10;
pub(crate) const MAX_SUMMARIES: usize = 1024;
/// The most model requests for one summary. Text that is older than they can read is dropped.
const MAX_SUMMARY_CALLS: usize = 8;

/// Names the start of one tenant's conversation by what was said in it.
type Key = [u8; 32];

/// The summaries that have been made, so that each turn does not make them again.
pub(crate) type Summaries = Cache<Key, String>;

/// The estimated size of a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub bytes: usize,
    /// The size of what always stays.
    pub least: usize,
}

/// A conversation, and the room that it has.
pub(crate) struct Budget {
    exchanges: Vec<Exchange>,
    /// For each exchange, the bytes from it to the end.
    tail_bytes: Vec<usize>,
    newest_question: Option<usize>,
    room: usize,
}

/// What has to be done to have a summary of the exchanges ahead of `cut`.
pub(crate) struct Plan {
    pub cut: usize,
    /// The cached summary, which covers some or all of those exchanges.
    pub summary: String,
    /// The rest as text, in pieces that fit in one request each.
    pub unread: Vec<String>,
    key: Key,
}

impl Size {
    /// The size of `exchanges`, in a request that has `other_bytes` besides.
    pub fn of(exchanges: &[Exchange], other_bytes: usize) -> Self {
        let newest = exchanges.last();
        let question = history::newest_question(exchanges).map(|at| &exchanges[at]);
        let reply = newest.filter(|newest| !history::is_question(newest));
        let least_weight = |message: &Message| match message.role {
            Role::Tool => weight(message).min(FRAMING_BYTES + MIN_RESULT_BYTES),
            _ => weight(message),
        };
        let least: usize = question.into_iter().chain(reply).flatten().map(least_weight).sum();
        let bytes: usize = exchanges.iter().flatten().map(weight).sum();
        Self { bytes: other_bytes + bytes, least: other_bytes + least }
    }
}

impl Budget {
    /// `room` is in bytes.
    pub fn new(mut exchanges: Vec<Exchange>, room: usize) -> Self {
        if Size::of(&exchanges, 0).bytes > room {
            drop_what_is_least_missed(&mut exchanges, room);
        }
        let mut tail_bytes = vec![0; exchanges.len() + 1];
        for (at, exchange) in exchanges.iter().enumerate().rev() {
            tail_bytes[at] = tail_bytes[at + 1] + exchange.iter().map(weight).sum::<usize>();
        }
        let newest_question = history::newest_question(&exchanges);
        Self { exchanges, tail_bytes, newest_question, room }
    }

    /// Whether something has to go, and there is room to say what it was.
    pub fn wants_summary(&self) -> bool {
        self.bytes_from(0) > self.room && self.max_summary_bytes() >= MIN_SUMMARY_BYTES
    }

    /// The newest exchanges that fit.
    pub fn trimmed(self) -> Result<Vec<Exchange>, Error> {
        let all = self.bytes_from(0);
        let dropped = all.saturating_sub(self.room).next_multiple_of((self.room / 4).max(1));
        let cut = self.cut_for(all.saturating_sub(dropped));
        self.kept_from(cut, 0)
    }

    /// Uses a summary that is known if it leaves room, and otherwise makes room for some turns to
    /// come.
    pub fn plan(&self, summaries: &Summaries, tenant: &str) -> Plan {
        let keys = self.keys(tenant);
        let known =
            (1..self.exchanges.len()).rev().find_map(|at| Some((at, summaries.get(&keys[at])?)));
        let (known_cut, summary) = known.unwrap_or_default();
        let is_enough = self.bytes_from(known_cut) + self.max_summary_bytes() <= self.room;
        let cut = if is_enough { known_cut } else { self.cut_for(self.room / 2).max(known_cut) };

        let transcript: String =
            self.exchanges[known_cut..cut].iter().flatten().map(line).collect();
        let mut rest = &*transcript;
        let mut unread = Vec::new();
        while !rest.is_empty() && unread.len() < MAX_SUMMARY_CALLS {
            let start = rest.ceil_char_boundary(rest.len().saturating_sub(self.room / 2));
            unread.insert(0, rest[start..].to_owned());
            rest = &rest[..start];
        }
        Plan { cut, summary, unread, key: keys[cut] }
    }

    pub fn max_summary_bytes(&self) -> usize {
        (self.room / 4).min(MAX_SUMMARY_BYTES)
    }

    /// The summary, and the exchanges that follow it.
    pub fn summarised(self, plan: Plan, summaries: &Summaries) -> Result<Vec<Exchange>, Error> {
        let summary = history::note(format!("{SUMMARY_HEADING}{}", plan.summary));
        summaries.insert(plan.key, plan.summary);
        // The user's message matters more than a summary that leaves it no room.
        let least = self.newest_question.map_or(0, |at| weight(&self.exchanges[at][0]));
        if plan.cut == 0 || least + weight(&summary) > self.room {
            return self.trimmed();
        }
        let mut kept = self.kept_from(plan.cut, weight(&summary))?;
        kept.insert(0, vec![summary]);
        Ok(kept)
    }

    fn bytes_from(&self, cut: usize) -> usize {
        let question = self.newest_question.filter(|&at| at < cut);
        self.tail_bytes[cut]
            + question.map_or(0, |at| self.tail_bytes[at] - self.tail_bytes[at + 1])
    }

    /// The first exchange to keep, so that what is kept begins with a user's message.
    fn cut_for(&self, room: usize) -> usize {
        let newest = self.exchanges.len().saturating_sub(1);
        let begins_well = |at: usize| {
            history::is_question(&self.exchanges[at]) || self.newest_question < Some(at)
        };
        (0..newest).find(|&at| self.bytes_from(at) <= room && begins_well(at)).unwrap_or(newest)
    }

    fn kept_from(mut self, cut: usize, used: usize) -> Result<Vec<Exchange>, Error> {
        let excess = (self.bytes_from(cut) + used).saturating_sub(self.room);
        let mut kept = self.exchanges.split_off(cut);
        if excess > 0 && !shorten_results(&mut kept, excess) {
            return Err(Error::rejected(Rejection::TooLong));
        }
        if let Some(question) = self.newest_question.filter(|&at| at < cut) {
            kept.insert(0, self.exchanges.swap_remove(question));
        }
        Ok(kept)
    }

    /// For each exchange, the key of all that is ahead of it.
    fn keys(&self, tenant: &str) -> Vec<Key> {
        let mut digest = Sha256::new_with_prefix(json!(tenant).to_string());
        let mut keys = vec![digest.clone().finalize().into()];
        for exchange in &self.exchanges {
            digest.update(json!(exchange.iter().map(line).collect::<String>()).to_string());
            keys.push(digest.clone().finalize().into());
        }
        keys
    }
}

/// Asks for `summary` to be continued with `unread`.
pub(crate) fn summary_request(summary: &str, unread: &str, max_bytes: usize) -> (String, Message) {
    let instructions = format!(
        "Summarise this conversation for an assistant that must carry it on, in {} words at most. \
         Keep the user's goals, decisions, names and figures, and what tools have done.",
        max_bytes / 8
    );
    let known = if summary.is_empty() { "" } else { SUMMARY_HEADING };
    (instructions, history::note(format!("{known}{summary}\n\n{unread}").trim_start()))
}

/// Drops the reasoning of earlier turns, and what in them would push out all that is ahead of it:
/// a message that was too long to be answered, and most of a long result.
fn drop_what_is_least_missed(exchanges: &mut Vec<Exchange>, room: usize) {
    let newest_question = history::newest_question(exchanges).unwrap_or(0);
    let is_kept = |at: usize| {
        at >= newest_question
            || history::is_answered(exchanges, at)
            || weight(&exchanges[at][0]) <= room
    };
    let mut are_kept = (0..exchanges.len()).map(is_kept).collect::<Vec<_>>().into_iter();
    for message in exchanges[..newest_question].iter_mut().flatten() {
        message.encrypted_value = message.encrypted_value.as_deref().and_then(without_reasoning);
        if message.role == Role::Tool {
            shorten(message, (room / 4).max(2 * MIN_RESULT_BYTES));
        }
    }
    exchanges.retain(|_| are_kept.next() == Some(true));
}

fn weight(message: &Message) -> usize {
    let calls = message.calls().iter().map(|call| &call.function);
    FRAMING_BYTES
        + message.text().len()
        + message.encrypted_value.as_ref().map_or(0, String::len)
        + history::images(message).count() * IMAGE_BYTES
        + calls.map(|call| FRAMING_BYTES + call.name.len() + call.arguments.len()).sum::<usize>()
}

fn line(message: &Message) -> String {
    let calls = message.calls().iter().map(|call| &call.function);
    let calls: String =
        calls.map(|call| format!(" [calls {} {}]", call.name, call.arguments)).collect();
    format!("{:?}: {}{calls}\n", message.role, message.text())
}

/// Takes `excess` bytes off the longest results. Returns whether they had that many.
fn shorten_results(exchanges: &mut [Exchange], excess: usize) -> bool {
    let mut results: Vec<_> =
        exchanges.iter_mut().flatten().filter(|message| message.role == Role::Tool).collect();
    results.sort_by_key(|result| result.text().len());
    let total: usize = results.iter().map(|result| result.text().len()).sum();
    let Some(mut room) = total.checked_sub(excess) else { return false };
    for (left, result) in (1..=results.len()).rev().zip(results) {
        let share = room / left;
        room -= share.min(result.text().len());
        shorten(result, share);
    }
    true
}

fn shorten(result: &mut Message, max_bytes: usize) {
    let text = result.text();
    if text.len() > max_bytes {
        let start = start_of(&text, max_bytes.saturating_sub(CUT_MARK.len()));
        result.content = Some(format!("{start}{CUT_MARK}").into());
    }
}

//! The tokens that a run has used, where no terminal event reports them.
//!
//! LangGraph's adapter repeats each of LangChain's events in a `RAW` event, and the one that ends a
//! model call has that call's tokens. So they are known even if the run is cancelled, or the adapter
//! is too old to report them.

use serde::Deserialize;

use super::Pipeline;
use crate::event::EventView;
use crate::json::{self, Object};
use crate::types::TokenUsage;

/// The JSON of the name of LangChain's event.
const MODEL_CALL_ENDED: &str = "\"on_chat_model_end\"";
/// The calls of any further model are counted as the last one's.
const MAX_MODELS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// LangChain's event, without what is not needed of it.
#[derive(Deserialize)]
struct ModelCall {
    event: String,
    data: CallData,
    #[serde(default)]
    metadata: CallMetadata,
}

#[derive(Deserialize)]
struct CallData {
    output: Reply,
}

/// LangChain for JavaScript puts a message's fields under `kwargs`.
#[derive(Deserialize)]
struct Reply {
    usage_metadata: Option<Tokens>,
    kwargs: Option<Box<Reply>>,
}

#[derive(Default, Deserialize)]
struct CallMetadata {
    ls_provider: Option<String>,
    ls_model_name: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    input_token_details: Option<Details>,
    output_token_details: Option<Details>,
}

#[derive(Clone, Copy, Deserialize)]
struct Details {
    cache_read: Option<u64>,
    cache_creation: Option<u64>,
    reasoning: Option<u64>,
}

impl Pipeline {
    /// The tokens that the newest run has reported, or else those that it is known to have used.
    pub fn usage(&self) -> &[TokenUsage] {
        &self.usage
    }

    /// Sets the tokens that the run has used so far. They count unless its terminal event has others.
    pub fn set_usage_so_far(&mut self, usage: Vec<TokenUsage>) {
        self.unreported_usage = usage;
    }

    /// A `terminal` event of the hub's own, with the tokens that the agent could not report.
    pub(super) fn with_usage_so_far<'o>(&self, terminal: Object<'o>) -> Object<'o> {
        if self.unreported_usage.is_empty() {
            return terminal;
        }
        terminal.with("usage", json::encode(&self.unreported_usage))
    }

    /// Takes what a terminal event has `reported`.
    pub(super) fn note_reported_usage(&mut self, reported: Option<&[TokenUsage]>) {
        let unreported = std::mem::take(&mut self.unreported_usage);
        match reported {
            Some(reported) if !reported.is_empty() => self.usage = reported.to_vec(),
            _ if self.usage.is_empty() => self.usage = unreported,
            _ => {}
        }
    }

    /// Adds the tokens of a `raw` event that ends a model call.
    pub(super) fn note_raw_usage(&mut self, raw: &EventView<'_>) {
        let inner = raw.field("event").filter(|inner| inner.contains(MODEL_CALL_ENDED));
        let Some(call) = inner.and_then(usage_of_call) else { return };
        let totals = &mut self.unreported_usage;
        let is_same =
            |total: &TokenUsage| total.provider == call.provider && total.model == call.model;
        let last = (totals.len() >= MAX_MODELS).then(|| totals.len() - 1);
        match totals.iter().position(is_same).or(last) {
            Some(position) => totals[position].add(&call),
            None => {
                let TokenUsage { provider, model, .. } = call.clone();
                totals.push_mut(TokenUsage { provider, model, ..TokenUsage::new() }).add(&call);
            }
        }
    }
}

fn usage_of_call(json: &str) -> Option<TokenUsage> {
    let ModelCall { event, data, metadata } = json::decode(json).ok()?;
    if event != MODEL_CALL_ENDED.trim_matches('"') {
        return None;
    }
    let tokens = data.output.usage_metadata.or_else(|| data.output.kwargs?.usage_metadata)?;
    let is_short = |name: &String| name.len() <= MAX_NAME_BYTES;
    Some(TokenUsage {
        provider: metadata.ls_provider.filter(is_short),
        model: metadata.ls_model_name.filter(is_short),
        input_tokens: tokens.input_tokens,
        output_tokens: tokens.output_tokens,
        total_tokens: tokens.total_tokens,
        reasoning_tokens: tokens.output_token_details.and_then(|details| details.reasoning),
        cached_input_tokens: tokens.input_token_details.and_then(|details| details.cache_read),
        cache_write_input_tokens: tokens
            .input_token_details
            .and_then(|details| details.cache_creation),
        ..TokenUsage::new()
    })
}

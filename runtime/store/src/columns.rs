//! Values that both stores keep in the same form.

use crate::Attachment;
use runbus_protocol::types::TokenUsage;

pub(crate) fn attachment_kind(which: Attachment) -> &'static str {
    match which {
        Attachment::Input => "input",
        Attachment::ResumeState => "carry",
        Attachment::Handover => "handover",
        Attachment::Checkpoint => "checkpoint",
    }
}

/// A run's input and output tokens. An agent may report any number, and totals must not overflow.
pub(crate) fn token_totals(usage: &[TokenUsage]) -> (i64, i64) {
    let total = |count: fn(&TokenUsage) -> Option<u64>| {
        usage
            .iter()
            .filter_map(count)
            .fold(0, u64::saturating_add)
            .min(u32::MAX.into())
            .cast_signed()
    };
    (total(|usage| usage.input_tokens), total(|usage| usage.output_tokens))
}

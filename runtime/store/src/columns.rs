//! Values that both stores keep in the same form.

use runbus_protocol::types::TokenUsage;

use crate::write::Attachment;

/// The value of the column `attachments.kind`. These words are stored, so they never change.
pub(crate) fn attachment_kind(which: Attachment) -> &'static str {
    match which {
        Attachment::Input => "input",
        Attachment::ResumeState => "carry",
        Attachment::Checkpoint => "checkpoint",
        Attachment::Handover => "handover",
    }
}

/// A run's input and output tokens. An agent may report any number, so each is capped in order that
/// a tenant's sums cannot overflow.
pub(crate) fn token_totals(usage: &[TokenUsage]) -> (i64, i64) {
    let total = |count: fn(&TokenUsage) -> Option<u64>| {
        let sum = usage.iter().filter_map(count).fold(0, u64::saturating_add);
        sum.min(u32::MAX.into()).cast_signed()
    };
    (total(|usage| usage.input_tokens), total(|usage| usage.output_tokens))
}

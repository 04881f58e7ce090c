//! Values that both stores keep in the same form.

use runbus_protocol::types::TokenUsage;

use crate::write::Attachment;

/// The value of the column `attachments.kind`. These words are stored, so they never change.
pub(crate) fn attachment_kind(which: Attachment) -> &'static str {
    match which {
        Attachment::Input => "input",
        Attachment::Opening => "opening",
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

/// The value of the column `tombstones.message_digests`.
pub(crate) fn digests_to_bytes(digests: &[u64]) -> Vec<u8> {
    digests.iter().flat_map(|digest| digest.to_le_bytes()).collect()
}

pub(crate) fn digests_from_bytes(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

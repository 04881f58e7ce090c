//! When a node counts as dead. No clock is read and none compared: a node is judged by how many
//! looks in a row have found its count of beats unchanged.
//!
//! Only looks that succeed count, and a failed one starts over. So an outage of the database, or the
//! observer's own pause, costs nobody their lease.

use std::collections::HashMap;
use std::time::Duration;

use runbus_store::cluster::{Member, NodeId};

pub(super) const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// Eight seconds, which leaves seven of the promised fifteen for ending the node's runs.
const SILENT_LOOKS: u32 = 16;

#[derive(Default)]
pub(super) struct Leases {
    /// Each node's beats, and for how many looks they have stood still.
    seen: HashMap<NodeId, (i64, u32)>,
}

impl Leases {
    /// Takes one look, and gives the members whose lease has run out.
    pub fn look<'m>(&mut self, members: &'m [Member]) -> Vec<&'m Member> {
        let silence = |member: &Member| match self.seen.get(&member.node) {
            Some(&(beats, looks)) if beats == member.beats => looks + 1,
            _ => 0,
        };
        self.seen =
            members.iter().map(|member| (member.node, (member.beats, silence(member)))).collect();
        members.iter().filter(|member| self.seen[&member.node].1 >= SILENT_LOOKS).collect()
    }

    pub fn start_over(&mut self) {
        self.seen.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_silence_ends_a_lease() {
        let mut leases = Leases::default();
        let silent_for = |leases: &mut Leases, beats, looks| {
            let members = [Member { node: 1, beats, agents: Vec::new() }];
            (0..looks).any(|_| !leases.look(&members).is_empty())
        };
        assert!(!silent_for(&mut leases, 1, SILENT_LOOKS));
        assert!(!silent_for(&mut leases, 2, SILENT_LOOKS));
        leases.start_over();
        assert!(!silent_for(&mut leases, 2, SILENT_LOOKS));
        assert!(silent_for(&mut leases, 2, 1));
    }
}

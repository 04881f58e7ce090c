//! When a node counts as dead.
//!
//! Each node renews its lease by raising a counter. No clock is read and none is compared: a node
//! is judged by how many checks in a row have found its counter unchanged. Only checks that succeed
//! count, and a failed one starts over. So an outage of the database, or the observer's own pause,
//! costs nobody a lease.

use std::collections::HashMap;

use runbus_store::cluster::{Member, NodeId};

/// At two checks a second this is eight seconds, which leaves seven of the promised fifteen for
/// ending the node's runs.
const SILENT_CHECKS: u32 = 16;

#[derive(Default)]
pub(super) struct Leases(HashMap<NodeId, Seen>);

struct Seen {
    renewals: i64,
    silent_checks: u32,
}

impl Leases {
    /// Takes the result of one check, and gives the members whose lease has run out.
    pub fn check<'m>(&mut self, members: &'m [Member]) -> Vec<&'m Member> {
        let before = std::mem::take(&mut self.0);
        let mut expired = Vec::new();
        for member in members {
            let silent_checks = match before.get(&member.node) {
                Some(seen) if seen.renewals == member.renewals => seen.silent_checks + 1,
                _ => 0,
            };
            self.0.insert(member.node, Seen { renewals: member.renewals, silent_checks });
            if silent_checks >= SILENT_CHECKS {
                expired.push(member);
            }
        }
        expired
    }

    pub fn start_over(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(node: NodeId, renewals: u32) -> Member {
        Member { node, renewals: renewals.into(), agents: Vec::new(), is_draining: false }
    }

    #[test]
    fn only_an_unbroken_silence_ends_a_lease() {
        let mut leases = Leases::default();
        let expires_within = |leases: &mut Leases, renewals, checks| {
            (0..checks).any(|_| !leases.check(&[member(1, renewals)]).is_empty())
        };
        assert!(!expires_within(&mut leases, 1, SILENT_CHECKS));
        assert!(!expires_within(&mut leases, 2, SILENT_CHECKS));
        leases.start_over();
        assert!(!expires_within(&mut leases, 2, SILENT_CHECKS));
        assert!(expires_within(&mut leases, 2, 1));
    }

    #[test]
    fn each_node_is_judged_by_its_own_counter() {
        let mut leases = Leases::default();
        for check in 0..=SILENT_CHECKS {
            let members = [member(1, check), member(2, 0)];
            let expired: Vec<_> = leases.check(&members).iter().map(|member| member.node).collect();
            assert_eq!(expired, if check == SILENT_CHECKS { vec![2] } else { vec![] });
        }
    }
}

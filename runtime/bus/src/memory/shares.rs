//! Who may have how much of a pool of memory. These rules have no state and no clock.

use std::collections::HashMap;
use std::hash::Hash;

/// From this size on, a reservation leaves the last quarter of the pool to smaller ones.
pub(crate) const LARGE_BYTES: usize = 1 << 20;

/// The most that may be in use, by all and by one tenant.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shares {
    all: usize,
    tenant: usize,
}

/// How much is in use, by all and by the tenant that asks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Usage {
    pub all: usize,
    pub tenant: usize,
}

impl Shares {
    /// A third is kept for other tenants, if there are any.
    pub(super) fn of(capacity: usize, has_tenants: bool) -> Self {
        Self { all: capacity, tenant: if has_tenants { capacity / 3 * 2 } else { capacity } }
    }

    pub(super) fn for_large(self) -> Self {
        Self { all: self.all / 4 * 3, tenant: self.tenant / 4 * 3 }
    }

    /// A reader may stall for minutes, so what it is sent leaves the last eighth to small requests.
    pub(super) fn for_readers(self) -> Self {
        Self { all: self.all / 8 * 7, tenant: self.tenant / 8 * 7 }
    }

    pub(super) fn are_used_up(self, usage: Usage) -> bool {
        usage.all >= self.all || usage.tenant >= self.tenant
    }

    /// What a reservation that `holds` some of `usage` counts as once it has grown to `wanted`, if
    /// there is room for that.
    ///
    /// Whatever the hub's other limits allow must be possible under any budget. So a reservation
    /// never waits for more than half of its tenant's share. A larger one takes what is left.
    pub(super) fn grant(self, usage: Usage, holds: usize, wanted: usize) -> Option<usize> {
        let left = self.all.saturating_sub(usage.all).min(self.tenant.saturating_sub(usage.tenant));
        (holds + left >= wanted.min(self.tenant / 2)).then_some(wanted.min(holds + left))
    }

    /// The live runs that must end because they have grown past the shares by a quarter. Each of
    /// `runs` is a tenant, a size and the run. The largest go first, and only from a tenant that has
    /// more than its part.
    pub fn overgrown<T: Hash + Eq + Clone, R>(self, mut runs: Vec<(T, usize, R)>) -> Vec<R> {
        let mut by_tenant: HashMap<T, usize> = HashMap::new();
        for (tenant, bytes, _) in &runs {
            *by_tenant.entry(tenant.clone()).or_default() += bytes;
        }
        let mut all: usize = by_tenant.values().sum();
        let equal_part = self.all / by_tenant.len().max(1);
        let is_far_past = |bytes: usize, share: usize| bytes > share + share / 4;
        runs.sort_by_key(|(_, bytes, _)| std::cmp::Reverse(*bytes));
        let mut overgrown = Vec::new();
        for (tenant, bytes, run) in runs {
            let of_tenant = by_tenant.entry(tenant).or_default();
            if is_far_past(*of_tenant, self.tenant)
                || (is_far_past(all, self.all) && *of_tenant > equal_part)
            {
                *of_tenant -= bytes;
                all -= bytes;
                overgrown.push(run);
            }
        }
        overgrown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(all: usize, tenant: usize) -> Usage {
        Usage { all, tenant }
    }

    #[test]
    fn a_tenant_that_takes_all_it_can_leaves_room_for_others_and_for_its_own_small_requests() {
        let shares = Shares::of(1200, true);
        let large = shares.for_large();
        assert_eq!(large.grant(used(500, 500), 0, 100), Some(100));
        assert_eq!(large.grant(used(600, 600), 0, 100), None);
        assert_eq!(shares.grant(used(600, 600), 0, 10), Some(10));
        assert_eq!(large.grant(used(600, 0), 0, 300), Some(300));
        assert_eq!(shares.grant(used(800, 800), 0, 10), None);
        assert_eq!(shares.grant(used(800, 0), 0, 10), Some(10));
        assert_eq!(Shares::of(1200, false).grant(used(1190, 1190), 0, 10), Some(10));
    }

    #[test]
    fn what_is_larger_than_a_share_goes_in_alone() {
        let shares = Shares::of(1200, true).for_large();
        assert_eq!(shares.grant(used(300, 300), 0, 5000), Some(300));
        assert_eq!(shares.grant(used(301, 301), 0, 5000), None);
        assert_eq!(shares.grant(used(900, 900), 600, 9000), Some(600), "it has had its turn");
    }

    #[test]
    fn only_the_largest_runs_of_a_tenant_that_has_too_much_are_ended() {
        let shares = Shares::of(1200, true);
        let within = vec![("a", 900, 1), ("a", 100, 2), ("b", 400, 3)];
        assert_eq!(shares.overgrown(within), [0; 0]);
        let one_tenant = vec![("a", 400, 1), ("a", 450, 2), ("a", 200, 3), ("b", 460, 4)];
        assert_eq!(shares.overgrown(one_tenant), [2]);
        let all = vec![("a", 350, 1), ("a", 300, 2), ("b", 310, 3), ("b", 300, 4), ("c", 390, 5)];
        assert_eq!(shares.overgrown(all), [1]);
    }
}

//! Counting active runs against their limits. Each active run holds one *slot*.
//!
//! The hub's slots, a tenant's and an agent's are each shared. So that nobody can take them all,
//! the last tenth is kept for the tenants, and then the users, who hold less than an equal share.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Arc;

use crate::error::{HubError, Quota};
use runbus_store::RunRecord;

/// What one active run counts toward.
#[derive(Debug, Clone)]
pub(super) struct SlotKey {
    pub tenant: Arc<str>,
    /// The user whose thread it is on.
    pub user: Option<Arc<str>>,
    pub agent: Option<Arc<str>>,
}

impl From<&RunRecord> for SlotKey {
    fn from(run: &RunRecord) -> Self {
        let shared = |name: &Option<String>| name.as_deref().map(Into::into);
        Self {
            tenant: run.tenant.as_str().into(),
            user: shared(&run.user),
            agent: shared(&run.agent),
        }
    }
}

/// The limits that apply to one run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RunLimits {
    pub hub: usize,
    pub tenant: Option<usize>,
    pub agent: Option<usize>,
    pub user: Option<usize>,
    /// How many runs its user may start in a minute.
    pub user_starts: Option<NonZeroU32>,
    /// Whether the hub has other tenants to keep slots for.
    pub has_tenants: bool,
}

/// How many runs a new one supersedes, and how many of those are its own agent's.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Superseded {
    pub all: usize,
    pub of_agent: usize,
}

#[derive(Debug, Default)]
pub(super) struct Admission {
    of_hub: Pool,
    by_agent: HashMap<Arc<str>, Pool>,
}

/// Who holds the slots of the hub, or of one agent.
#[derive(Debug, Default)]
struct Pool {
    tenants: Counts<Arc<str>>,
    users_by_tenant: HashMap<Arc<str>, Counts<Option<Arc<str>>>>,
}

#[derive(Debug, Default)]
struct Counts<K> {
    total: usize,
    by_holder: HashMap<K, usize>,
}

/// How many slots one holder has and how many the others have, without the runs that are about to
/// be superseded.
struct Holding {
    own: usize,
    others: usize,
    holders: usize,
}

impl Admission {
    /// Whether there is room for `key`, given that the `superseded` runs are about to be cancelled.
    pub fn check(
        &self,
        key: &SlotKey,
        limits: RunLimits,
        superseded: Superseded,
    ) -> Result<(), HubError> {
        let unused = Pool::default();
        let of_agent = key.agent.as_ref().and_then(|agent| self.by_agent.get(agent));
        let of_agent = of_agent.unwrap_or(&unused);
        let in_hub = self.of_hub.tenants.holding(&key.tenant, superseded.all);
        let in_agent = of_agent.tenants.holding(&key.tenant, superseded.of_agent);
        let of_user = self.runs_of_user(&key.tenant, &key.user, superseded.all);
        check_room(Quota::UserRuns, of_user, limits.user)?;
        check_room(Quota::TenantRuns, in_hub.own, limits.tenant)?;
        check_room(Quota::AgentRuns, in_agent.own + in_agent.others, limits.agent)?;
        check_room(Quota::HubRuns, in_hub.own + in_hub.others, Some(limits.hub))?;

        let for_tenant = in_hub.tenants_share(limits.hub, limits.has_tenants)?;
        let for_tenant = limits.tenant.map_or(for_tenant, |own| own.min(for_tenant));
        self.of_hub.check_users_share(key, for_tenant, superseded.all)?;
        let Some(size) = limits.agent else { return Ok(()) };
        let for_tenant = in_agent.tenants_share(size, limits.has_tenants)?;
        of_agent.check_users_share(key, for_tenant, superseded.of_agent)
    }

    /// How many slots a user has, without the `superseded` ones.
    pub fn runs_of_user(&self, tenant: &str, user: &Option<Arc<str>>, superseded: usize) -> usize {
        let users = self.of_hub.users_by_tenant.get(tenant);
        users.map_or(0, |users| users.holding(user, superseded).own)
    }

    pub fn add(&mut self, key: &SlotKey) {
        self.of_hub.add(key);
        if let Some(agent) = &key.agent {
            self.by_agent.entry(agent.clone()).or_default().add(key);
        }
    }

    pub fn remove(&mut self, key: &SlotKey) {
        self.of_hub.remove(key);
        if let Some(pool) = key.agent.as_ref().and_then(|agent| self.by_agent.get_mut(agent)) {
            pool.remove(key);
        }
    }
}

impl Pool {
    fn check_users_share(
        &self,
        key: &SlotKey,
        size: usize,
        superseded: usize,
    ) -> Result<(), HubError> {
        match self.users_by_tenant.get(&key.tenant).filter(|_| key.user.is_some()) {
            Some(users) => {
                let holding = users.holding(&key.user, superseded);
                check_room(Quota::UserShare, holding.own, Some(holding.share_of(size)))
            }
            None => Ok(()),
        }
    }

    fn add(&mut self, key: &SlotKey) {
        self.tenants.add(&key.tenant);
        self.users_by_tenant.entry(key.tenant.clone()).or_default().add(&key.user);
    }

    fn remove(&mut self, key: &SlotKey) {
        self.tenants.remove(&key.tenant);
        if let Some(users) = self.users_by_tenant.get_mut(&key.tenant) {
            users.remove(&key.user);
            if users.total == 0 {
                self.users_by_tenant.remove(&key.tenant);
            }
        }
    }
}

impl<K: Eq + Hash + Clone> Counts<K> {
    fn holding(&self, holder: &K, superseded: usize) -> Holding {
        let held = self.by_holder.get(holder).copied().unwrap_or(0);
        Holding {
            own: held.saturating_sub(superseded),
            others: self.total - held,
            holders: self.by_holder.len() + usize::from(held == 0),
        }
    }

    fn add(&mut self, holder: &K) {
        self.total += 1;
        *self.by_holder.entry(holder.clone()).or_default() += 1;
    }

    fn remove(&mut self, holder: &K) {
        self.total -= 1;
        match self.by_holder.get_mut(holder) {
            Some(1) => drop(self.by_holder.remove(holder)),
            Some(count) => *count -= 1,
            None => {}
        }
    }
}

impl Holding {
    /// How many of `size` slots the holder may have. A holder who is alone leaves some for the
    /// next. PostgreSQL's `share` has the same rule.
    fn share_of(&self, size: usize) -> usize {
        let free = size.saturating_sub(self.others);
        let kept = (size / 10).max(1);
        let equal_share = size.div_ceil(self.holders.max(2));
        free.min(free.saturating_sub(kept).max(equal_share))
    }

    /// How many of `size` slots a tenant may have. Fails if it has that many already.
    fn tenants_share(&self, size: usize, has_tenants: bool) -> Result<usize, HubError> {
        let share =
            if has_tenants { self.share_of(size) } else { size.saturating_sub(self.others) };
        check_room(Quota::TenantShare, self.own, Some(share)).map(|()| share)
    }
}

fn check_room(quota: Quota, held: usize, limit: Option<usize>) -> Result<(), HubError> {
    match limit {
        Some(limit) if held >= limit => Err(HubError::over(quota, limit)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_TENANT: RunLimits = RunLimits {
        hub: 100,
        tenant: None,
        agent: None,
        user: None,
        user_starts: None,
        has_tenants: false,
    };
    const TENANTS: RunLimits = RunLimits { has_tenants: true, ..ONE_TENANT };

    fn key(tenant: &str, user: Option<&str>) -> SlotKey {
        SlotKey { tenant: tenant.into(), user: user.map(Into::into), agent: Some("agent".into()) }
    }

    /// How many runs each of `callers` gets, if one after another takes all that it can.
    fn taken(limits: RunLimits, callers: &[(&str, Option<&str>)]) -> Vec<usize> {
        let mut admission = Admission::default();
        let mut take_all = |key: SlotKey| {
            let mut count = 0;
            while admission.check(&key, limits, Superseded::default()).is_ok() {
                admission.add(&key);
                count += 1;
            }
            count
        };
        callers.iter().map(|&(tenant, user)| take_all(key(tenant, user))).collect()
    }

    #[test]
    fn one_tenant_with_no_users_has_the_whole_limit() {
        assert_eq!(taken(ONE_TENANT, &[("a", None)]), [100]);
        assert_eq!(taken(RunLimits { tenant: Some(7), ..TENANTS }, &[("a", None)]), [7]);
    }

    #[test]
    fn the_last_tenth_and_at_least_one_is_kept_for_others() {
        assert_eq!(taken(TENANTS, &[("a", None), ("b", None)]), [90, 10]);
        assert_eq!(taken(RunLimits { hub: 3, ..TENANTS }, &[("a", None), ("b", None)]), [2, 1]);
        assert_eq!(taken(ONE_TENANT, &[("a", Some("ada")), ("a", Some("bob"))]), [90, 10]);
        assert_eq!(taken(RunLimits { hub: 1, ..TENANTS }, &[("a", Some("ada"))]), [1]);
    }

    #[test]
    fn a_user_leaves_some_of_whatever_the_tenant_can_have() {
        let callers = [("a", Some("ada")), ("a", Some("bob")), ("b", None)];
        assert_eq!(taken(TENANTS, &callers), [81, 9, 10]);
        assert_eq!(taken(RunLimits { tenant: Some(20), ..TENANTS }, &callers), [18, 2, 20]);
        assert_eq!(taken(RunLimits { agent: Some(32), ..TENANTS }, &callers), [27, 2, 3]);
    }

    #[test]
    fn whoever_is_at_their_share_can_still_supersede_and_take_what_comes_free() {
        let limits = RunLimits { hub: 10, ..ONE_TENANT };
        let ada = key("a", Some("ada"));
        let mut admission = Admission::default();
        for _ in 0..9 {
            admission.add(&ada);
        }
        assert!(admission.check(&ada, limits, Superseded::default()).is_err());
        assert!(admission.check(&ada, limits, Superseded { all: 1, of_agent: 1 }).is_ok());
        admission.remove(&ada);
        assert!(admission.check(&ada, limits, Superseded::default()).is_ok());
    }
}

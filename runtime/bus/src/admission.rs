//! Counting active runs against their limits. One actor owns this, so a burst cannot overshoot.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{HubError, Quota};

/// What one active run counts toward.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub tenant: Arc<str>,
    pub agent: Option<Arc<str>>,
}

/// The limits that apply to one claim.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ceilings {
    pub hub: usize,
    pub tenant: Option<usize>,
    pub agent: Option<usize>,
}

/// How many runs a new one supersedes, and how many of those are its own agent's.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Leaving {
    pub all: usize,
    pub of_agent: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Admission {
    total: usize,
    by_tenant: HashMap<Arc<str>, usize>,
    by_agent: HashMap<Arc<str>, usize>,
}

impl Admission {
    /// Whether there is room for `claim`, given that the runs `leaving` are about to be
    /// cancelled for it.
    pub fn check(
        &self,
        claim: &Claim,
        ceilings: Ceilings,
        leaving: Leaving,
    ) -> Result<(), HubError> {
        let of_agent = claim.agent.as_ref().and_then(|agent| self.by_agent.get(agent));
        let counts = [
            (Quota::TenantRuns, self.by_tenant.get(&claim.tenant), ceilings.tenant, leaving.all),
            (Quota::AgentRuns, of_agent, ceilings.agent, leaving.of_agent),
            (Quota::HubRuns, Some(&self.total), Some(ceilings.hub), leaving.all),
        ];
        for (quota, count, ceiling, leaving) in counts {
            let staying = count.map_or(0, |count| count.saturating_sub(leaving));
            if let Some(ceiling) = ceiling.filter(|&ceiling| staying >= ceiling) {
                return Err(HubError::over(quota, ceiling));
            }
        }
        Ok(())
    }

    pub fn add(&mut self, claim: &Claim) {
        self.total += 1;
        *self.by_tenant.entry(claim.tenant.clone()).or_default() += 1;
        if let Some(agent) = &claim.agent {
            *self.by_agent.entry(agent.clone()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, claim: &Claim) {
        self.total -= 1;
        for (counts, key) in
            [(&mut self.by_tenant, Some(&claim.tenant)), (&mut self.by_agent, claim.agent.as_ref())]
        {
            match key.and_then(|key| Some((key, counts.get_mut(key)?))) {
                Some((key, 1)) => drop(counts.remove(key)),
                Some((_, count)) => *count -= 1,
                None => {}
            }
        }
    }
}

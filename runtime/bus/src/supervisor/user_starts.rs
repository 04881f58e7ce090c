//! Counting each user's run starts against their limit for a minute.
//!
//! A user may make all of a minute's starts at once, and gets them back evenly. PostgreSQL's
//! `users_limit_in_the_way` has the same rule.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use runbus_store::UserKey;

use crate::error::{HubError, Quota};

const MINUTE: Duration = Duration::from_mins(1);

/// For each user who has started runs lately: when their whole allowance is back.
#[derive(Default)]
pub(super) struct UserStarts(HashMap<UserKey, Instant>);

/// A start that its user may make, and that has not been counted yet.
pub(super) struct AllowedStart {
    user: UserKey,
    rested_at: Instant,
}

impl UserStarts {
    pub fn check(
        &self,
        user: &UserKey,
        limit: NonZeroU32,
        now: Instant,
    ) -> Result<AllowedStart, HubError> {
        let rested_at = self.0.get(user).map_or(now, |then| now.max(*then)) + MINUTE / limit.get();
        let retry_after = rested_at.saturating_duration_since(now + MINUTE);
        if !retry_after.is_zero() {
            let limit = limit.get().into();
            return Err(HubError::OverQuota { quota: Quota::UserStarts, limit, retry_after });
        }
        Ok(AllowedStart { user: user.clone(), rested_at })
    }

    pub fn count(&mut self, start: AllowedStart) {
        self.0.insert(start.user, start.rested_at);
    }

    pub fn forget_rested(&mut self, now: Instant) {
        self.0.retain(|_, rested_at| *rested_at > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_starts_may_come_at_once_and_come_back_evenly() {
        let mut starts = UserStarts::default();
        let began = Instant::now();
        let mut wait_at = |user: &str, second: u64| {
            let now = began + Duration::from_secs(second);
            starts.forget_rested(now);
            match starts.check(&UserKey::new("acme", user), NonZeroU32::new(3).unwrap(), now) {
                Err(HubError::OverQuota { retry_after, .. }) => retry_after.as_secs(),
                allowed => allowed.map(|start| starts.count(start)).map(|()| 0).unwrap(),
            }
        };
        assert_eq!(
            [0, 0, 0, 0, 19, 20, 20].map(|second| wait_at("ada", second)),
            [0, 0, 0, 20, 1, 0, 20]
        );
        assert_eq!(wait_at("bob", 20), 0);
        assert_eq!([200; 4].map(|second| wait_at("ada", second)), [0, 0, 0, 20]);
    }
}

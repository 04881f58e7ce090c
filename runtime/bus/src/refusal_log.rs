//! Chooses the refusals to log. An operator must be able to find who has met a limit, but a client
//! that keeps trying must not fill the log.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::caller::Caller;

const PERIOD: Duration = Duration::from_secs(60);
const MAX_LINES_PER_PERIOD: usize = 1000;

#[derive(Default)]
pub(crate) struct RefusalLog {
    period_end: Option<Instant>,
    logged: HashSet<Refusal>,
}

#[derive(PartialEq, Eq, Hash)]
struct Refusal {
    tenant: Arc<str>,
    user: Option<Arc<str>>,
    code: &'static str,
}

impl RefusalLog {
    /// Whether this is the caller's first refusal with this `code` in the current period.
    pub fn is_first(&mut self, caller: &Caller, code: &'static str, now: Instant) -> bool {
        if self.period_end.is_none_or(|end| end <= now) {
            self.period_end = Some(now + PERIOD);
            self.logged.clear();
        }
        let refusal = Refusal { tenant: caller.tenant.clone(), user: caller.user.clone(), code };
        self.logged.len() < MAX_LINES_PER_PERIOD && self.logged.insert(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_and_code_is_logged_once_a_minute() {
        let start = Instant::now();
        let mut log = RefusalLog::default();
        for (user, code, second, is_logged) in [
            ("ada", "rate_limited", 0, true),
            ("ada", "rate_limited", 59, false),
            ("ada", "out_of_tokens", 59, true),
            ("bob", "rate_limited", 59, true),
            ("ada", "rate_limited", 60, true),
        ] {
            let caller = Caller::tenant("acme").with_user(user);
            let now = start + Duration::from_secs(second);
            assert_eq!(log.is_first(&caller, code, now), is_logged, "{user} {code} {second}");
        }
    }
}

//! A tenant's users: what they have stored and used, the rules for each, and erasing one.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use runbus_store::{AgentThread, Day, UserKey, UserSelector, UserTotals};

use super::Hub;
use crate::error::HubError;
use crate::log::LongRead;
use crate::users::{User, UserId, UserRules};

/// How many of the agents' thread ids one notice has.
const IDS_PER_NOTICE: u32 = 500;
/// An erasure waits for about 10 s at most for the runs that were being started.
const MAX_DELETE_ROUNDS: u32 = 200;
const LAST_RUNS_PAUSE: Duration = Duration::from_millis(50);
/// How many users are erased at once, and so share commits.
const ERASE_BATCH: u32 = 64;

/// What has been erased of a user.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Erased {
    /// How many threads were deleted.
    pub threads: u64,
    /// The ids under which agents knew those threads, and the ones that had been deleted before.
    pub agent_threads: Vec<AgentThread>,
}

/// Says whether a user has been blocked since a request or a stream of theirs began.
#[derive(Clone)]
pub struct UserWatch {
    user: Arc<User>,
    earlier_blocks: u64,
}

impl Hub {
    /// The first `limit` of the users whose names come `after` this one, with today's tokens. These
    /// are the users who have had a thread. A user finds only themselves.
    pub async fn users(&self, after: &str, limit: u32) -> Result<Vec<UserTotals>, HubError> {
        if let Some(own) = &self.caller.user {
            return Ok(if **own > *after { vec![self.user(own).await?] } else { Vec::new() });
        }
        let tenant = self.caller.tenant.clone();
        let name = after.to_owned();
        let today = Day::of(Timestamp::now());
        let reading =
            self.parts.reader.read_long(&self.caller.tenant, LongRead::Page, move |store| {
                store.users(&tenant, UserSelector::After { name: &name, limit }, today)
            });
        reading.await
    }

    /// What one user has stored, with today's tokens. Any name is a user, who may have nothing yet.
    pub async fn user(&self, user: &str) -> Result<UserTotals, HubError> {
        let UserKey { tenant, user } = self.user_key(user)?;
        let names = [user.to_string()];
        let today = Day::of(Timestamp::now());
        let reading = self
            .parts
            .reader
            .read(move |store| store.users(&tenant, UserSelector::Named(&names), today));
        let nothing = || UserTotals { user: user.to_string(), ..UserTotals::default() };
        Ok(reading.await?.pop().unwrap_or_else(nothing))
    }

    /// The id for [`Self::set_user_rules`] of a user of the caller's tenant.
    pub fn user_id(&self, user: &str) -> Result<UserId, HubError> {
        Ok(self.parts.tenants.users().id_of(&self.user_key(user)?))
    }

    /// Sets what holds for one user on this node, until the hub stops. This is for a hub's operator.
    pub fn set_user_rules(&self, user: UserId, rules: UserRules) {
        self.parts.tenants.users().set_rules(user, rules);
    }

    /// A watch on the caller, if that is a user.
    pub fn user_watch(&self) -> Option<UserWatch> {
        let key = UserKey::new(self.caller.tenant.clone(), self.caller.user.clone()?);
        let user = self.parts.tenants.users().get(key);
        Some(UserWatch { earlier_blocks: user.blocks(), user })
    }

    /// Deletes all of a user's threads, takes their name out of the usage ledger, and tells the
    /// tenant's listener. Block the user first, or they may go on adding threads.
    pub async fn erase_user(&self, user: &str) -> Result<Erased, HubError> {
        let key = self.user_key(user)?;
        let hub = self.for_caller(self.caller.clone().with_user(user));
        let erasing = async move { hub.erase(key).await };
        self.parts.reader.background().run_to_end(erasing).await
    }

    /// The same for all users that the caller can reach.
    pub async fn erase_users(&self) -> Result<(), HubError> {
        let mut after = String::new();
        loop {
            let users = self.users(&after, ERASE_BATCH).await?;
            try_join_all(users.iter().map(|totals| self.erase_user(&totals.user))).await?;
            let Some(last) = users.last() else { return Ok(()) };
            after.clone_from(&last.user);
        }
    }

    /// Each step can be repeated, so a second call finishes an erasure that was cut short.
    async fn erase(&self, key: UserKey) -> Result<Erased, HubError> {
        let threads = self.delete_until_none_is_left(&key).await?;
        let mut erased = Erased { threads, agent_threads: Vec::new() };
        loop {
            let user = key.clone();
            let reading =
                self.parts.reader.read(move |store| store.agent_threads(&user, IDS_PER_NOTICE + 1));
            let mut ids = reading.await?;
            let is_last = ids.len() <= IDS_PER_NOTICE as usize;
            ids.truncate(IDS_PER_NOTICE as usize);
            erased.agent_threads.extend_from_slice(&ids);
            self.parts.notifier.commit_erasure(key.clone(), ids, is_last).await?;
            if is_last {
                return Ok(erased);
            }
        }
    }

    /// A run that was admitted just before the user was blocked may still add a thread.
    async fn delete_until_none_is_left(&self, user: &UserKey) -> Result<u64, HubError> {
        let mut threads = 0;
        for _ in 0..MAX_DELETE_ROUNDS {
            let had_runs = self.parts.supervisor.has_runs(user.clone()).await;
            match self.delete_threads(None).await? {
                0 if !had_runs => return Ok(threads),
                0 => self.parts.reader.background().sleep(LAST_RUNS_PAUSE).await,
                deleted => threads += deleted,
            }
        }
        Err(HubError::ThreadBusy)
    }

    fn user_key(&self, user: &str) -> Result<UserKey, HubError> {
        self.parts.limits.check_id("a user's name", user)?;
        if !self.caller.may_reach(Some(user)) {
            return Err(HubError::UnknownUser);
        }
        Ok(UserKey::new(self.caller.tenant.clone(), user))
    }
}

impl UserWatch {
    /// Whether the user is blocked, or has been meanwhile.
    pub fn is_blocked(&self) -> bool {
        self.user.is_blocked() || self.user.blocks() > self.earlier_blocks
    }

    /// Resolves once that is so.
    pub async fn blocked(self) {
        self.user.blocked_after(self.earlier_blocks).await;
    }
}

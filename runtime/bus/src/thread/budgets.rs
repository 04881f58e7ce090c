//! The limits that are checked against the store: tokens for a day, and a user's stored bytes. So
//! they hold across restarts and across the nodes of a cluster.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use runbus_store::{Day, StoreError, UserSelector, UserTotals};

use crate::error::{HubError, Quota};
use crate::log::LogReader;
use crate::tenants::Tenants;
use crate::users::User;

pub(crate) struct Budgets {
    tenants: Tenants,
    reader: LogReader,
}

impl Budgets {
    pub fn new(tenants: Tenants, reader: LogReader) -> Self {
        Self { tenants, reader }
    }

    /// Fails unless the tenant and the user can afford another run. It reads the store only if
    /// they have such a limit.
    pub async fn check(&self, tenant: &str, user: Option<&User>) -> Result<(), HubError> {
        let limits = self.tenants.get(tenant).limits();
        let now = Timestamp::now();
        if let Some(user) = user {
            let own = user.limits(limits.each_user);
            if own.max_tokens_per_day.or(own.max_stored_bytes).is_some() {
                let totals = Box::pin(self.read_totals(user, now)).await?;
                check_tokens(Quota::UserTokens, totals.tokens, own.max_tokens_per_day, now)?;
                user.check_storage(limits.each_user)?;
            }
        }
        if limits.max_tokens_per_day.is_some() {
            let tenant = tenant.to_owned();
            let reading = self.reader.read(move |store| store.tokens_on(&tenant, Day::of(now)));
            let tokens = Box::pin(reading).await?;
            check_tokens(Quota::TenantTokens, tokens, limits.max_tokens_per_day, now)?;
        }
        Ok(())
    }

    /// Fails if the user has stored as much as they may.
    pub async fn check_storage(&self, user: &User) -> Result<(), HubError> {
        let each_user = self.tenants.get(&user.key.tenant).limits().each_user;
        if user.limits(each_user).max_stored_bytes.is_some() {
            self.read_totals(user, Timestamp::now()).await?;
        }
        user.check_storage(each_user)
    }

    /// Reads again what the users who have live runs have stored, in one tenant or in all.
    pub async fn recount_storage(&self, tenant: Option<&str>) -> Result<(), HubError> {
        let mut by_tenant: HashMap<Arc<str>, Vec<Arc<User>>> = HashMap::new();
        for user in self.tenants.users().with_counted_bytes() {
            if tenant.is_none_or(|tenant| *tenant == *user.key.tenant) {
                by_tenant.entry(user.key.tenant.clone()).or_default().push(user);
            }
        }
        for (tenant, users) in by_tenant {
            let reading = self.reader.read(move |store| {
                let names: Vec<String> =
                    users.iter().map(|user| user.key.user.to_string()).collect();
                let found = store.users(&tenant, UserSelector::Named(&names), Day::default())?;
                let bytes: HashMap<_, _> =
                    found.into_iter().map(|totals| (totals.user, totals.stored_bytes)).collect();
                for user in users {
                    user.set_stored_bytes(bytes.get(&*user.key.user).copied().unwrap_or(0));
                }
                Ok::<_, StoreError>(())
            });
            reading.await?;
        }
        Ok(())
    }

    async fn read_totals(&self, user: &User, now: Timestamp) -> Result<UserTotals, HubError> {
        let tenant = user.key.tenant.clone();
        let names = [user.key.user.to_string()];
        let reading = self
            .reader
            .read(move |store| store.users(&tenant, UserSelector::Named(&names), Day::of(now)));
        let totals = reading.await?.pop().unwrap_or_default();
        user.set_stored_bytes(totals.stored_bytes);
        Ok(totals)
    }
}

fn check_tokens(
    quota: Quota,
    used: u64,
    limit: Option<u64>,
    now: Timestamp,
) -> Result<(), HubError> {
    match limit {
        Some(limit) if used >= limit => {
            let retry_after = Day::of(now).end().duration_since(now).unsigned_abs();
            Err(HubError::OverQuota { quota, limit, retry_after })
        }
        _ => Ok(()),
    }
}

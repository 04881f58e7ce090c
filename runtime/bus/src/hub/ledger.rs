//! Reads the usage ledger.

use runbus_store::{UsageQuery, UsageRow};

use super::Hub;
use crate::error::HubError;
use crate::log::LongRead;

/// The most rows in one answer. They take about 40 MB while they are being written out.
const MAX_ROWS: u32 = 100_000;

impl Hub {
    /// Adds up the runs and tokens of the caller's tenant, or of the caller's user.
    pub async fn usage(&self, mut query: UsageQuery) -> Result<Vec<UsageRow>, HubError> {
        if let Some(own) = self.caller.user.as_deref()
            && query.user.get_or_insert_with(|| own.to_owned()) != own
        {
            return Ok(Vec::new());
        }
        self.read_usage(Some(self.caller.tenant.to_string()), query).await
    }

    /// The same for all tenants together, whoever the caller is. This is for a hub's operator.
    pub async fn usage_of_all(&self, query: UsageQuery) -> Result<Vec<UsageRow>, HubError> {
        self.read_usage(None, query).await
    }

    async fn read_usage(
        &self,
        tenant: Option<String>,
        mut query: UsageQuery,
    ) -> Result<Vec<UsageRow>, HubError> {
        if query.limit.is_some_and(|limit| !(1..=MAX_ROWS).contains(&limit)) {
            return Err(HubError::InvalidInput(format!("limit must be from 1 to {MAX_ROWS}")));
        }
        if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(HubError::InvalidInput("since must not be later than until".into()));
        }
        for (what, name) in
            [("user", &query.user), ("agent", &query.agent), ("model", &query.model)]
        {
            if name.as_deref() == Some("") {
                return Err(HubError::InvalidInput(format!("{what} must not be empty")));
            }
        }
        query.limit.get_or_insert(MAX_ROWS + 1);
        let read = move |store: &dyn runbus_store::Store| store.usage(tenant.as_deref(), &query);
        let rows = self.parts.reader.read_long(&self.caller.tenant, LongRead::Search, read).await?;
        if rows.len() > MAX_ROWS as usize {
            return Err(HubError::TooLarge(format!(
                "the answer has more than {MAX_ROWS} rows; ask for a shorter period, or for pages with limit and offset"
            )));
        }
        Ok(rows)
    }
}

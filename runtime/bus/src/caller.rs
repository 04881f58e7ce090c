//! On whose behalf something is done.

use std::sync::Arc;

use runbus_store::ThreadKey;
use serde::{Deserialize, Serialize};

/// A tenant, and perhaps one of its users. It decides which threads exist for a [`crate::Hub`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// The tenant, which is part of every key.
    pub tenant: Arc<str>,
    /// With a user, only that user's threads can be reached. Without, all of the tenant's can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Arc<str>>,
}

impl Caller {
    /// The tenant of a hub that has no others.
    pub const DEFAULT_TENANT: &str = runbus_store::DEFAULT_TENANT;

    /// A tenant as a whole.
    pub fn tenant(tenant: impl Into<Arc<str>>) -> Self {
        Self { tenant: tenant.into(), user: None }
    }

    /// One user of the tenant.
    #[must_use]
    pub fn with_user(self, user: impl Into<Arc<str>>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// An end user is not trusted with debug data, or with answers to questions that are not
    /// pending.
    pub(crate) fn is_end_user(&self) -> bool {
        self.user.is_some()
    }

    pub(crate) fn thread_key(&self, thread_id: &str) -> ThreadKey {
        ThreadKey::new(self.tenant.clone(), thread_id)
    }

    /// Whether the caller may use a thread of its tenant that belongs to the user `owner`.
    pub(crate) fn may_reach(&self, owner: Option<&str>) -> bool {
        self.user.as_deref().is_none_or(|user| owner == Some(user))
    }
}

impl Default for Caller {
    fn default() -> Self {
        Self::tenant(Self::DEFAULT_TENANT)
    }
}

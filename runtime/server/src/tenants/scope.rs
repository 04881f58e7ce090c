//! The kinds of thing that a credential may do.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::error::quoted;

/// One kind of thing that a credential may do. None implies another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    /// Start, cancel and steer runs; rename, archive and delete threads.
    Run,
    /// Watch, list and export.
    Read,
    /// Publish and import.
    Publish,
    /// Serve an agent's runs as a worker.
    Worker,
    /// Manage the tenant's tokens and projects. In the tenant `default`, be the operator.
    Admin,
}

impl Scope {
    pub const ALL: &[Self] = &[Self::Run, Self::Read, Self::Publish, Self::Worker, Self::Admin];
    /// The most that an end user can be granted. A new token also gets these by default.
    pub const UNPRIVILEGED: &[Self] = &[Self::Run, Self::Read, Self::Publish];

    fn as_str(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Read => "read",
            Self::Publish => "publish",
            Self::Worker => "worker",
            Self::Admin => "admin",
        }
    }

    /// Finds the scope with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|scope| scope.as_str().eq_ignore_ascii_case(name))
    }

    /// Returns those of `scopes` that are also in `others`, in the order of `scopes`.
    pub fn intersection(scopes: &[Self], others: &[Self]) -> Vec<Self> {
        scopes.iter().copied().filter(|scope| others.contains(scope)).collect()
    }

    /// Lists the names of `scopes` for an error message.
    pub fn join(scopes: &[Self], separator: &str) -> String {
        scopes.iter().map(|scope| scope.as_str()).collect::<Vec<_>>().join(separator)
    }
}

impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| {
            let known = Self::join(Self::ALL, ", ");
            de::Error::custom(format!("the scope {} is none of {known}", quoted(&name)))
        })
    }
}

//! What a credential grants, and what a route demands.

use std::sync::{Arc, Weak};

use actix_web::http::header::HeaderValue;
use jiff::Timestamp;
use percent_encoding::percent_decode;
use runbus_bus::Caller;
use runbus_store::RunKey;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::keys::Key;
use super::sessions::Session;
use super::tenant::Tenant;
use super::token::Token;
use crate::error::{ApiError, quoted};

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
    /// All that a user can be given, and what a new token has unless it asks otherwise.
    pub const EVERYDAY: &[Self] = &[Self::Run, Self::Read, Self::Publish];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Read => "read",
            Self::Publish => "publish",
            Self::Worker => "worker",
            Self::Admin => "admin",
        }
    }

    /// The scope with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|scope| scope.as_str().eq_ignore_ascii_case(name))
    }
}

impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| {
            let known: Vec<&str> = Self::ALL.iter().map(|scope| scope.as_str()).collect();
            de::Error::custom(format!(
                "the scope {} is none of {}",
                quoted(&name),
                known.join(", ")
            ))
        })
    }
}

/// A route's rule.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Anyone,
    /// Any one of these scopes.
    Scoped(&'static [Scope]),
    /// The scope `read`, or a ticket for the thread in the path.
    Watch,
    /// The scope `publish`, or the callback token of the run in the path.
    Feed,
    Operator,
}

/// Who a request is from.
#[derive(Clone)]
pub(crate) struct Principal {
    pub caller: Caller,
    pub scopes: Arc<[Scope]>,
    /// The agents that the credential may run, if not all of its tenant's.
    pub agents: Option<Arc<[String]>>,
    /// The one run that a callback token may publish to.
    pub run: Option<Arc<RunKey>>,
    pub expires_at: Option<Timestamp>,
    pub standing: Standing,
}

/// What a credential rests on, and can lose while a stream is open.
#[derive(Clone, Default)]
pub(crate) struct Standing {
    pub(super) tenant: Option<Arc<Tenant>>,
    pub(super) token: Option<Arc<Token>>,
    /// The key that its JWT was signed with.
    pub(super) key: Option<Weak<Key>>,
    pub(super) session: Option<Arc<Session>>,
}

impl Principal {
    pub(super) fn new(caller: Caller, scopes: impl Into<Arc<[Scope]>>) -> Self {
        Self {
            caller,
            scopes: scopes.into(),
            agents: None,
            run: None,
            expires_at: None,
            standing: Standing::default(),
        }
    }

    pub(super) fn nobody() -> Self {
        Self::new(Caller::tenant(""), [])
    }

    pub(super) fn operator() -> Self {
        Self::new(Caller::default(), Scope::ALL)
    }

    pub(super) fn of_host(caller: Caller) -> Self {
        Self::new(caller, Scope::EVERYDAY)
    }

    /// Lets a tenant's backend act as one of its users. A user's own credential cannot change whose it is.
    pub(super) fn acting_for(mut self, user: Option<&HeaderValue>) -> Result<Self, ApiError> {
        if let (None, Some(user)) = (&self.caller.user, user) {
            let user =
                percent_decode(user.as_bytes()).decode_utf8().ok().filter(|user| !user.is_empty());
            self.caller =
                self.caller.with_user(user.ok_or_else(|| {
                    ApiError::invalid("X-Runbus-User must name a user, in UTF-8")
                })?);
            self.scopes = self
                .scopes
                .iter()
                .copied()
                .filter(|scope| Scope::EVERYDAY.contains(scope))
                .collect();
        }
        Ok(self)
    }

    pub fn is_operator(&self) -> bool {
        &*self.caller.tenant == Caller::DEFAULT_TENANT && self.scopes.contains(&Scope::Admin)
    }

    /// Raw events can hold prompts, so where an agent hides them only a tenant's admin reads them.
    pub fn sees_hidden_events(&self) -> bool {
        self.scopes.contains(&Scope::Admin)
    }

    pub fn require(&self, access: Access) -> Result<(), ApiError> {
        match access {
            Access::Anyone => Ok(()),
            Access::Operator if self.is_operator() => Ok(()),
            Access::Operator => Err(ApiError::forbidden("this is for the hub's operator")),
            Access::Watch => self.require(Access::Scoped(&[Scope::Read])),
            Access::Feed => self.require(Access::Scoped(&[Scope::Publish])),
            Access::Scoped(scopes) if scopes.iter().any(|scope| self.scopes.contains(scope)) => {
                Ok(())
            }
            Access::Scoped(scopes) => {
                let names: Vec<&str> = scopes.iter().map(|scope| scope.as_str()).collect();
                Err(ApiError::forbidden(format!("this needs the scope {}", names.join(" or "))))
            }
        }
    }

    /// The tenants whose runs it may serve as a worker. `None` is all.
    pub fn served_tenants(&self) -> Option<Vec<String>> {
        match self.standing.token.as_ref().and_then(|token| token.info.serves.clone()) {
            Some(named) => Some(named).filter(|named| !named.iter().any(|name| name == "*")),
            None => (!self.is_operator()).then(|| vec![self.caller.tenant.to_string()]),
        }
    }

    /// Whether the agent exists for this caller's tenant at all.
    pub fn may_see(&self, agent: &str) -> bool {
        self.standing.tenant.as_ref().is_none_or(|tenant| tenant.has_agent(agent))
    }

    pub fn may_run(&self, agent: &str) -> bool {
        self.may_see(agent)
            && self
                .agents
                .as_ref()
                .is_none_or(|agents| agents.iter().any(|allowed| allowed == agent))
    }
}

impl Standing {
    /// Whether the token has been revoked, the JWT's key withdrawn, the session ended, or the tenant
    /// suspended or erased. Expiry does not count: a stream that was opened in time goes on to the
    /// end of its run.
    pub fn is_revoked(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.is_revoked())
            || self.key.as_ref().is_some_and(|key| key.strong_count() == 0)
            || self.session.as_ref().is_some_and(|session| session.is_revoked())
            || self.tenant.as_ref().is_some_and(|tenant| !tenant.is_active())
    }

    pub(super) fn count_request(&self) -> Result<(), ApiError> {
        self.tenant.as_ref().map_or(Ok(()), |tenant| tenant.count_request())
    }
}

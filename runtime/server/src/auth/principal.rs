//! The caller, what their credential grants, and what a route demands.

use std::sync::{Arc, Weak};

use actix_web::http::header::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::percent_decode;
use runbus_bus::{Caller, Hub, HubError, UserWatch};
use runbus_store::RunKey;

use crate::error::ApiError;
use crate::tenants::{
    BrowserSession, Digest, Directory, JwtKey, Scope, Tenant, Token, unknown_tenant,
};

/// Who may use a route.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Anyone,
    /// A caller with any one of these scopes.
    Scoped(&'static [Scope]),
    /// A caller with the scope `read`, or with a ticket for the thread in the path.
    ReadOrTicket,
    /// A caller with the scope `publish`, or with the callback token of the run in the path.
    PublishOrCallback,
    Operator,
}

/// The sender of a request, and what their credential grants.
#[derive(Clone)]
pub(crate) struct Principal {
    pub caller: Caller,
    pub scopes: Arc<[Scope]>,
    /// The agents that the credential may run, if not all of its tenant's.
    pub agents: Option<Arc<[String]>>,
    /// The one run that a callback token may publish to.
    pub callback_run: Option<Arc<RunKey>>,
    pub expires_at: Option<Timestamp>,
    /// Whether this is the operator, looking into another tenant.
    pub is_visiting: bool,
    pub revocation: Revocation,
}

/// Everything whose withdrawal revokes a credential. An open stream keeps this, and checks it
/// from time to time.
#[derive(Clone, Default)]
pub(crate) struct Revocation {
    pub(super) tenant: Option<Arc<Tenant>>,
    pub(super) token: Option<Arc<Token>>,
    /// The key that the caller's JWT was signed with.
    pub(super) jwt_key: Option<Weak<JwtKey>>,
    pub(super) browser_session: Option<Arc<BrowserSession>>,
    pub user: Option<UserWatch>,
}

impl Principal {
    pub(super) fn new(caller: Caller, scopes: impl Into<Arc<[Scope]>>) -> Self {
        Self {
            caller,
            scopes: scopes.into(),
            agents: None,
            callback_run: None,
            expires_at: None,
            is_visiting: false,
            revocation: Revocation::default(),
        }
    }

    /// The holder of the token `secret`.
    pub(super) fn of_token(directory: &Directory, secret: &str) -> Result<Self, ApiError> {
        let digest = Digest::of(secret);
        Self::of_token_id(directory, digest.id(), |token| token.matches(&digest))
    }

    /// The holder of the token with this id. See [`Directory::find_token`] for `is_proven`.
    pub(super) fn of_token_id(
        directory: &Directory,
        id: u64,
        is_proven: impl FnOnce(&Token) -> bool,
    ) -> Result<Self, ApiError> {
        let (token, tenant) = directory.find_token(id, is_proven)?;
        let mut principal =
            Self::new(Caller::tenant(tenant.name.clone()), token.info.scopes.clone());
        principal.agents = token.info.agents.clone();
        principal.expires_at = token.info.expires_at;
        principal.revocation.tenant = Some(tenant);
        principal.revocation.token = Some(token);
        Ok(principal)
    }

    /// Lets the operator read and manage the tenant that a header names, even if it is suspended.
    /// They cannot run or publish there.
    pub(super) fn visiting(
        mut self,
        tenant: &HeaderValue,
        directory: &Directory,
    ) -> Result<Self, ApiError> {
        let name = tenant.to_str().unwrap_or_default().trim();
        if *name != *self.caller.tenant {
            self.require(Access::Operator)?;
            self.caller =
                Caller::tenant(directory.tenant(name).ok_or_else(unknown_tenant)?.name.clone());
            self.scopes = Scope::intersection(&self.scopes, &[Scope::Read, Scope::Admin]).into();
            self.is_visiting = true;
        }
        Ok(self)
    }

    /// Fails if the caller is a user who is blocked. Their streams notice a later block.
    pub(super) fn watching_user(mut self, hub: &Hub) -> Result<Self, ApiError> {
        if self.caller.user.is_some() && !self.is_visiting {
            self.revocation.user = hub.for_caller(self.caller.clone()).user_watch();
        }
        if self.revocation.is_user_blocked() { Err(HubError::UserBlocked.into()) } else { Ok(self) }
    }

    /// Fails unless this credential can be traded for a ticket or a browser session.
    pub fn check_tradable(&self) -> Result<(), ApiError> {
        if self.is_visiting {
            return Err(ApiError::invalid(
                "this route does not take the header X-Runbus-As-Tenant",
            ));
        }
        Ok(())
    }

    /// Whether the caller holds a JWT, or something that was traded for one.
    pub fn is_end_users_own(&self) -> bool {
        self.caller.user.is_some() && self.revocation.token.is_none()
    }

    /// Lets a tenant's backend act as one of its users. The header is ignored on a user's own
    /// credential, so one user cannot act as another.
    pub(super) fn acting_for(mut self, user: Option<&HeaderValue>) -> Result<Self, ApiError> {
        if self.caller.user.is_none()
            && let Some(user) = user
        {
            let user = percent_decode(user.as_bytes())
                .decode_utf8()
                .ok()
                .filter(|user| !user.is_empty())
                .ok_or_else(|| ApiError::invalid("X-Runbus-User must name a user, in UTF-8"))?;
            self.caller = self.caller.with_user(user);
            self.scopes = Scope::intersection(&self.scopes, Scope::UNPRIVILEGED).into();
        }
        Ok(self)
    }

    pub(super) fn count_request(&self) -> Result<(), ApiError> {
        self.revocation.tenant.as_ref().map_or(Ok(()), |tenant| tenant.count_request())
    }

    /// When a credential that is traded for this one at `now` expires. It never outlasts this one.
    pub(super) fn expiry_of_child(&self, now: Timestamp, lifetime: SignedDuration) -> Timestamp {
        self.expires_at.unwrap_or(Timestamp::MAX).min(now + lifetime)
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }

    pub fn is_operator(&self) -> bool {
        &*self.caller.tenant == Caller::DEFAULT_TENANT && self.scopes.contains(&Scope::Admin)
    }

    /// Raw events can hold prompts, so where an agent hides them only a tenant's admin reads them.
    pub fn sees_hidden_events(&self) -> bool {
        self.scopes.contains(&Scope::Admin)
    }

    pub fn require(&self, access: Access) -> Result<(), ApiError> {
        let scopes = match access {
            Access::Anyone => return Ok(()),
            Access::Operator if self.is_operator() => return Ok(()),
            Access::Operator => return Err(ApiError::forbidden("this is for the hub's operator")),
            Access::ReadOrTicket => &[Scope::Read],
            Access::PublishOrCallback => &[Scope::Publish],
            Access::Scoped(scopes) => scopes,
        };
        if scopes.iter().any(|scope| self.scopes.contains(scope)) {
            return Ok(());
        }
        let mut message = format!("this needs the scope {}", Scope::join(scopes, " or "));
        let is_for_users = scopes.iter().any(|scope| Scope::UNPRIVILEGED.contains(scope));
        if is_for_users && self.revocation.jwt_key.is_some() {
            message += ", which the JWT's scope, scp, roles or permissions do not grant; \
                the tenant's setting jwt.scopes can say which names do";
        }
        Err(ApiError::forbidden(message))
    }

    /// The tenants whose runs the caller may serve as a worker. `None` means all.
    pub fn served_tenants(&self) -> Option<Vec<String>> {
        match self.revocation.token.as_ref().and_then(|token| token.info.serves.as_ref()) {
            Some(named) if named.iter().any(|name| name == "*") => None,
            Some(named) => Some(named.clone()),
            None if self.is_operator() => None,
            None => Some(vec![self.caller.tenant.to_string()]),
        }
    }

    /// Whether the agent exists for this caller's tenant at all.
    pub fn may_see(&self, agent: &str) -> bool {
        self.revocation.tenant.as_ref().is_none_or(|tenant| tenant.has_agent(agent))
    }

    pub fn may_run(&self, agent: &str) -> bool {
        self.may_see(agent)
            && self.agents.as_ref().is_none_or(|agents| agents.iter().any(|name| name == agent))
    }
}

impl Revocation {
    /// Whether the token has been revoked, the JWT's key withdrawn, the browser signed out, the user
    /// blocked, or the tenant suspended or erased. Expiry does not count: a stream that was opened
    /// in time goes on to the end of its run.
    pub fn is_revoked(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.is_revoked())
            || self.jwt_key.as_ref().is_some_and(|key| key.strong_count() == 0)
            || self.browser_session.as_ref().is_some_and(|session| session.is_revoked())
            || self.tenant.as_ref().is_some_and(|tenant| !tenant.is_active())
            || self.is_user_blocked()
    }

    fn is_user_blocked(&self) -> bool {
        self.user.as_ref().is_some_and(UserWatch::is_blocked)
    }
}

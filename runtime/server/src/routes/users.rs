//! A tenant's users: listing them, blocking or limiting one, and erasing one.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use runbus_bus::{AgentThread, Erased, UserLimits, UserTotals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::table::Reply;
use crate::error::ApiError;
use crate::request::{Request, parse};
use crate::tenants::UserSettings;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListQuery {
    /// The `nextCursor` of the page before. The list goes on with the names after this text.
    cursor: Option<String>,
    /// 50 by default, 1,000 at most.
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct User {
    tenant: String,
    user: String,
    #[serde(flatten)]
    settings: UserSettings,
    /// Whether an erasure is under way, or has been cut short. The user is blocked until one ends.
    being_erased: bool,
    /// The limits that hold: the user's own, and otherwise the tenant's for each user.
    effective_limits: UserLimits,
    threads: u64,
    stored_bytes: u64,
    /// The tokens of the user's runs that have ended today, in UTC.
    tokens_today: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserList {
    users: Vec<User>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "UserErasure")]
#[serde(rename_all = "camelCase")]
pub(super) struct Erasure {
    tenant: String,
    /// How many threads were deleted.
    threads: u64,
    /// The ids under which agents knew those threads, and the ones that had been deleted before.
    agent_threads: Vec<AgentThread>,
}

/// Lists those who have had a thread, and those who only have settings.
pub(super) async fn list(request: Request) -> Reply {
    let query = request.query::<ListQuery>()?;
    let after = query.cursor.unwrap_or_default();
    let size = query.limit.unwrap_or(50).clamp(1, 1000);
    let mut found = BTreeMap::new();
    if let (Ok(directory), None) = (request.directory(), &request.principal.caller.user) {
        for user in
            directory.users().names(&request.principal.caller.tenant, &after, size as usize + 1)
        {
            found.insert(user.clone(), UserTotals { user, ..UserTotals::default() });
        }
    }
    for totals in request.hub.users(&after, size + 1).await? {
        found.insert(totals.user.clone(), totals);
    }
    let has_more = found.len() > size as usize;
    let users = found.into_values().take(size as usize).map(|totals| describe(&request, totals));
    let users: Vec<User> = users.collect();
    let next_cursor = users.last().filter(|_| has_more).map(|last| last.user.clone());
    Ok(HttpResponse::Ok().json(UserList { users, next_cursor }))
}

pub(super) async fn get(request: Request) -> Reply {
    let totals = request.hub.user(&request.path::<String>()?).await?;
    Ok(HttpResponse::Ok().json(describe(&request, totals)))
}

pub(super) async fn put(mut request: Request) -> Reply {
    let settings = request.json().await?;
    change(request, move |_| Ok(settings)).await
}

pub(super) async fn patch(mut request: Request) -> Reply {
    let patch = request.json().await?;
    change(request, |current| parse::merge_patch(current, patch)).await
}

pub(super) async fn erase(request: Request) -> Reply {
    let user = request.path::<String>()?;
    let hub = request.hub.clone();
    let erasing = request
        .change_directory(async move |directory| Ok(directory.users().erase(&hub, &user).await?));
    let Erased { threads, agent_threads, .. } = erasing.await?;
    let tenant = request.principal.caller.tenant.to_string();
    Ok(HttpResponse::Ok().json(Erasure { tenant, threads, agent_threads }))
}

async fn change(
    request: Request,
    change: impl FnOnce(&UserSettings) -> Result<UserSettings, ApiError> + 'static,
) -> Reply {
    let user = request.path::<String>()?;
    let hub = request.hub.clone();
    request
        .change_directory(async move |directory| {
            directory.users().change(&hub, &user, change).await
        })
        .await?;
    get(request).await
}

/// A hub whose host does its own authentication has no settings to show.
fn describe(request: &Request, totals: UserTotals) -> User {
    let UserTotals { user, threads, stored_bytes, tokens } = totals;
    let directory = request.directory().ok();
    let settings = directory.and_then(|directory| directory.users().get(&request.hub, &user).ok());
    let settings = settings.unwrap_or_default();
    let being_erased =
        directory.is_some_and(|directory| directory.users().is_being_erased(&request.hub, &user));
    let tenant = request.principal.caller.tenant.to_string();
    let of_tenant = directory.and_then(|directory| directory.tenant(&tenant));
    let each_user = of_tenant.map(|tenant| tenant.settings().each_user).unwrap_or_default();
    let effective_limits = settings.limits.or(each_user);
    User {
        tenant,
        user,
        settings,
        being_erased,
        effective_limits,
        threads,
        stored_bytes,
        tokens_today: tokens,
    }
}

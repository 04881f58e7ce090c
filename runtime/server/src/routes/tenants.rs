//! The operator's routes for managing tenants.

use actix_web::HttpResponse;
use runbus_bus::{Caller, Totals};
use schemars::JsonSchema;
use serde::Serialize;

use super::table::Reply;
use crate::request::{Request, parse};
use crate::tenants::{Tenant, TenantSettings, unknown_tenant};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Tenant")]
pub(super) struct Details {
    name: String,
    /// Whether the config file defines the tenant. If so, the API cannot change it.
    configured: bool,
    #[serde(flatten)]
    settings: TenantSettings,
    /// What the tenant has stored. Lists leave this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    totals: Option<Totals>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TenantList")]
pub(super) struct List {
    tenants: Vec<Details>,
}

pub(super) async fn list(request: Request) -> Reply {
    let tenants = request.directory()?.tenants(|_| true);
    let tenants = tenants.iter().map(|tenant| details(tenant, None)).collect();
    Ok(HttpResponse::Ok().json(List { tenants }))
}

pub(super) async fn get(request: Request) -> Reply {
    let name = request.path::<String>()?;
    let tenant = request.directory()?.tenant(&name).ok_or_else(unknown_tenant)?;
    let totals = request.hub.for_caller(Caller::tenant(name)).totals().await?;
    Ok(HttpResponse::Ok().json(details(&tenant, Some(totals))))
}

pub(super) async fn put(mut request: Request) -> Reply {
    let settings = request.json().await?;
    let name = request.path::<String>()?;
    request
        .change_directory(async move |directory| directory.put_tenant(&name, settings).await)
        .await?;
    get(request).await
}

pub(super) async fn patch(mut request: Request) -> Reply {
    let patch = request.json().await?;
    let name = request.path::<String>()?;
    let change = |current: &TenantSettings| parse::merge_patch(current, patch);
    request
        .change_directory(async move |directory| directory.change_tenant(&name, change).await)
        .await?;
    get(request).await
}

pub(super) async fn erase(request: Request) -> Reply {
    let name = request.path::<String>()?;
    request.change_directory(async move |directory| directory.erase_tenant(&name).await).await?;
    Ok(HttpResponse::NoContent().finish())
}

fn details(tenant: &Tenant, totals: Option<Totals>) -> Details {
    let mut settings = TenantSettings::clone(&tenant.settings());
    let of_jwt = settings.jwt.iter_mut().flat_map(|jwt| &mut jwt.secret).flatten();
    let of_webhook = settings
        .webhook
        .iter_mut()
        .flat_map(|webhook| webhook.secrets.iter_mut().chain([&mut webhook.url]));
    for secret in of_jwt.chain(of_webhook) {
        // The placeholder is no URL and too short for a secret, so it is refused if it is sent back.
        *secret = String::from("(hidden)").into();
    }
    Details { name: tenant.name.to_string(), configured: tenant.is_configured(), settings, totals }
}

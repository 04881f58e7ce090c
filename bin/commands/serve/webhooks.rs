//! Tenants' webhooks, over HTTP.

use std::sync::Arc;

use runbus::server::{Secret, WebhookMaker, WebhookSettings};
use runbus::{Listener, Webhook};
use runbus_adapters::webhook::AllowedAddresses;

/// Makes any webhook of the config file, and those from the API whose addresses the file allows.
pub struct OverHttp(pub AllowedAddresses);

impl WebhookMaker for OverHttp {
    fn make(
        &self,
        settings: &WebhookSettings,
        is_configured: bool,
    ) -> Result<Arc<dyn Listener>, String> {
        let url = settings.url.expose();
        let secrets = settings.secrets.iter().map(Secret::expose);
        let mut webhook = Webhook::with_secrets(url, secrets);
        if !is_configured {
            webhook = webhook.and_then(|webhook| webhook.within(self.0.clone()));
        }
        Ok(Arc::new(webhook.map_err(|error| error.to_string())?))
    }
}

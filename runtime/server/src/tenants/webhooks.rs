//! Turns tenants' webhook settings into the hub's listeners.

use std::collections::HashMap;
use std::sync::Arc;

use runbus_bus::{Hub, Listener};

use super::settings::WebhookSettings;
use super::tenant::Tenant;

/// Makes webhooks for a [`Directory`](crate::Directory), which has no HTTP client of its own.
pub trait WebhookMaker: Send + Sync + 'static {
    /// The listener for `settings`, or what is wrong with them. The message must hold no secret.
    /// `is_configured` says that they come from the config file, and not through the API.
    fn make(
        &self,
        settings: &WebhookSettings,
        is_configured: bool,
    ) -> Result<Arc<dyn Listener>, String>;
}

#[derive(Default)]
pub(super) struct Webhooks {
    maker: Option<Box<dyn WebhookMaker>>,
    made: HashMap<Arc<str>, Made>,
}

/// A tenant's listener, unless it could not be made, with the settings that it is for.
struct Made {
    settings: WebhookSettings,
    listener: Option<Arc<dyn Listener>>,
}

impl Webhooks {
    pub fn made_by(maker: Box<dyn WebhookMaker>) -> Self {
        Self { maker: Some(maker), made: HashMap::new() }
    }

    /// Fails with a message unless the API may give a tenant this webhook.
    pub fn check(&self, settings: &WebhookSettings) -> Result<(), String> {
        let maker =
            self.maker.as_ref().ok_or("this hub's tenants can have no webhook through the API")?;
        maker.make(settings, false).map(drop).map_err(|problem| format!("webhook: {problem}"))
    }

    /// Gives `hub` the listeners of `tenants`. With no maker, its listeners are its host's to set.
    pub fn apply(&mut self, hub: &Hub, tenants: &[Arc<Tenant>]) {
        let Some(maker) = &self.maker else { return };
        let mut before = std::mem::take(&mut self.made);
        for tenant in tenants {
            let Some(settings) = tenant.settings().webhook.clone() else { continue };
            let listener = match before.remove(&tenant.name) {
                Some(made) if made.settings == settings => made.listener,
                _ => {
                    let made = maker.make(&settings, tenant.is_configured());
                    let report = |problem: &String| {
                        tracing::error!(
                            tenant = &*tenant.name,
                            "its webhook is not used: {problem}"
                        )
                    };
                    made.inspect_err(report).ok()
                }
            };
            self.made.insert(tenant.name.clone(), Made { settings, listener });
        }
        let listeners = self
            .made
            .iter()
            .filter_map(|(name, made)| Some((name.to_string(), made.listener.clone()?)));
        hub.set_listeners(listeners);
    }
}

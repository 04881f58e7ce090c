//! The kinds of agent that the config file can name.

use runbus_adapters::config::AgentTable;
use serde::de::DeserializeOwned;
use toml::de::{Deserializer, Error};

/// Every kind, by its value of the key `kind`. A new kind of agent is one more line here.
pub const KINDS: &[Kind] = &[
    Kind::new::<runbus_adapters::upstream::Table>("upstream"),
    Kind::new::<runbus_adapters::stdio::Table>("stdio"),
    Kind::new::<runbus_adapters::webhook::Table>("webhook"),
    Kind::new::<runbus_adapters::worker::Table>("worker"),
    Kind::new::<runbus_adapters::replay::Table>("replay"),
    Kind::new::<runbus_llm::Table>("llm"),
    Kind::new::<runbus_adapters::echo::Table>("echo"),
];

pub struct Kind {
    pub name: &'static str,
    /// Gives the names of the kind's own keys.
    pub keys: fn() -> &'static [&'static str],
    /// Reads the kind's own keys.
    pub read: fn(Deserializer<'_>) -> Result<Box<dyn AgentTable>, Error>,
}

impl Kind {
    const fn new<T: AgentTable + DeserializeOwned + 'static>(name: &'static str) -> Self {
        Self {
            name,
            keys: serde_aux::serde_introspection::serde_introspect::<T>,
            read: |keys| Ok(Box::new(T::deserialize(keys)?)),
        }
    }
}

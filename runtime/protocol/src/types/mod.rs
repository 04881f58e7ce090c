//! AG-UI's shapes as owned Rust values.
//!
//! Each struct has a `new` that takes its required fields and a `with_*` method for each optional
//! one. Field names are the specification's, in snake case. Members that this version does not know
//! are kept in `extra`.

#![allow(missing_docs, reason = "fields and variants carry the specification's names")]

/// Declares a protocol object: its required fields, then its optional ones with their setters. A
/// required field of a type that has no JSON Schema names a stand-in with `as`.
macro_rules! record {
    (
        $(#[doc = $doc:literal])*
        $name:ident($($required:ident: $required_type:ty $(as $stand_in:ty)?),* $(,)?) {
            $($optional:ident $setter:ident: $optional_type:ty),* $(,)?
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $(pub $required: $required_type,)*
            $(
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $optional: Option<$optional_type>,
            )*
            #[serde(flatten)]
            pub extra: $crate::types::Map,
        }

        #[cfg(feature = "schema")]
        $crate::schema::described!(
            $name as stringify!($name),
            $crate::schema::object!(
                concat!($($doc),*),
                ($($required: $required_type $(as $stand_in)?),*) {$($optional: $optional_type),*}
            )
        );

        impl $name {
            #[allow(clippy::new_without_default, reason = "most records have required fields")]
            pub fn new($($required: impl Into<$required_type>),*) -> Self {
                Self { $($required: $required.into(),)* $($optional: None,)* extra: Default::default() }
            }

            $(
                #[must_use]
                pub fn $setter(mut self, $optional: impl Into<$optional_type>) -> Self {
                    self.$optional = Some($optional.into());
                    self
                }
            )*
        }
    };
}

mod capabilities;
mod event;
mod free_form;
pub(crate) mod hook;
mod input;
mod message;
mod outcome;
mod read_content;
#[cfg(feature = "schema")]
mod schemas;

pub use capabilities::*;
pub use event::*;
pub use free_form::{Json, JsonMap};
pub use input::*;
pub use json_patch::PatchOperation;
pub use message::*;
pub use outcome::*;
pub use serde_json::Value;

/// A JSON object with free keys.
pub type Map = serde_json::Map<String, Value>;

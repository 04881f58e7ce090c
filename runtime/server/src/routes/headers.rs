//! The headers that routes read and write, in the groups that a table of routes names.

pub(crate) struct Header {
    pub name: &'static str,
    pub presence: Presence,
    pub description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    /// A request may have the header.
    Optional,
    /// A request must have it.
    Required,
    /// The reply that a route lists first may have it.
    InReply,
}

pub(crate) type Headers = &'static [Header];

/// The authenticator reads these for every route, so no route lists them.
pub(crate) const CALLER: Headers = &[
    optional(
        "X-Runbus-User",
        "The user to act as, percent-encoded. A user's own JWT overrides it.",
    ),
    optional("X-Runbus-As-Tenant", "For the operator: the tenant to read or to manage."),
];

/// For a route that can begin a run.
pub(crate) const NEW_RUN: Headers = &[
    optional("X-Runbus-Project", "The project to put the thread in, percent-encoded."),
    optional("traceparent", "The W3C trace that the run is part of."),
    optional("tracestate", "The state of that trace."),
];

/// For a route that takes a client's messages.
pub(crate) const SEEN: Headers = &[optional(
    "X-Runbus-Seen",
    "The id of the newest message that the client has been shown, percent-encoded, or `none`.",
)];

pub(crate) const RESUME: Headers =
    &[optional("Last-Event-ID", "The id of the last event seen. The stream goes on after it.")];

pub(crate) const RUN_URL: Headers =
    &[in_reply("Content-Location", "The run's URL, with the hub's id for the run.")];

pub(super) const UPSTREAM: Headers = &[
    Header {
        name: "X-Runbus-Upstream",
        presence: Presence::Required,
        description: "The URL of the AG-UI endpoint.",
    },
    optional("X-Runbus-Upstream-Key", "The bearer token to send to that endpoint."),
];

pub(super) const REDIRECT: Headers = &[in_reply("Location", "The console's URL.")];

pub(super) const COOKIE: Headers = &[in_reply("Set-Cookie", "The browser session's cookie.")];

const fn optional(name: &'static str, description: &'static str) -> Header {
    Header { name, presence: Presence::Optional, description }
}

const fn in_reply(name: &'static str, description: &'static str) -> Header {
    Header { name, presence: Presence::InReply, description }
}

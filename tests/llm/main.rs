//! The LLM agent: as a library and in the binary, against scripted models and a real MCP server.

mod agent_loop;
mod approvals;
mod budget;
mod caching;
mod config;
mod guardrails;
mod hosted;
mod mcp;
mod mcp_quirks;
mod peers;
mod providers;
mod quirks;
mod recovery;
mod services;
mod spans;
#[allow(dead_code, unused_imports, reason = "the hub's tests use the rest")]
#[path = "../hub/support/mod.rs"]
mod support;

//! The pages whose Rust snippets `cargo test --doc` compiles.
//!
//! The test `manual` fails if a page has a Rust snippet and is missing here.

#[doc = include_str!("../../docs/client.md")]
mod client {}

#[doc = include_str!("../../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../../docs/llm.md")]
mod llm {}

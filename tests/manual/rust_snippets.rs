//! No Rust snippet escapes the compiler.
//!
//! rustdoc does the compiling, as part of `cargo test`, for the pages that `doctests.rs` names.
//! This module checks that it is given every snippet, and that it compiles just what a reader sees.

use crate::page::{Page, Snippet, assert_no_problems};

/// rustdoc runs a snippet with the first label. One that opens a file or a socket needs the second.
const RUST_LABELS: [&str; 2] = ["rust", "rust,no_run"];

/// Any further label is refused, so that `rs`, `rust,ignore` or `TOML` cannot hide a snippet.
const OTHER_LABELS: [&str; 9] =
    ["js", "json", "nginx", "python", "sh", "text", "toml", "ts", "tsx"];

const DOCTESTS: &str = include_str!("doctests.rs");

/// Says why rustdoc would not compile `snippet` as it is shown, if it would not.
fn problem(page: &Page, snippet: &Snippet) -> Option<String> {
    let Snippet { location, label, code } = snippet;
    if OTHER_LABELS.contains(&label.as_str()) {
        return None;
    }
    if !RUST_LABELS.contains(&label.as_str()) {
        return Some(format!(
            "{location}: the label {label:?} is not one of {RUST_LABELS:?} or {OTHER_LABELS:?}"
        ));
    }
    if code.lines().any(|line| line.split_whitespace().next() == Some("#")) {
        return Some(format!("{location}: only rustdoc hides a line that begins with #"));
    }
    let attribute = format!("#[doc = include_str!(\"../../{}\")]", page.path.display());
    if !DOCTESTS.lines().any(|line| line == attribute) {
        return Some(format!("{location}: add this page to tests/manual/doctests.rs"));
    }
    None
}

fn problems(page: &Page) -> Vec<String> {
    page.snippets.iter().filter_map(|snippet| problem(page, snippet)).collect()
}

#[test]
fn every_rust_snippet_is_a_doctest() {
    let library = include_str!("../../lib.rs");
    let has_doctests =
        library.lines().any(|line| line == r#"#[path = "tests/manual/doctests.rs"]"#);
    assert!(has_doctests, "lib.rs must include tests/manual/doctests.rs");
    assert_no_problems(Page::all().iter().flat_map(problems));
}

#[test]
fn a_snippet_that_rustdoc_would_miss_is_reported() {
    let reported = |path, markdown| problems(&Page::parse(path, markdown)).concat();
    let snippet = "```rust\n#[derive(Clone)]\nstruct Point;\n```";
    assert_eq!(reported("docs/client.md", snippet), "");
    assert!(reported("docs/new.md", snippet).contains("docs/new.md:1: add this page"));

    for unchecked in ["```rust,ignore\n1\n```", "```rs\n1\n```", "```\n1\n```", "    1"] {
        assert!(reported("docs/client.md", unchecked).contains("the label"), "{unchecked}");
    }
    assert!(reported("docs/client.md", "```rust\n# use std::fs;\n```").contains("hides a line"));
}

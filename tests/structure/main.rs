//! Checks that the workspace keeps its shape. The checks read the source and build nothing.
//!
//! | File | Checks |
//! | --- | --- |
//! | `crates` | A crate depends only on the crates that it is allowed |
//! | `modules` | A top-level module imports only those that its crate's front page lists before it |
//! | `style` | No glob re-export, no `impl Hub` outside `hub/`, and one binding to a `let` |
//! | `syntax`, `workspace` | Nothing. They read the code and find the files |
//!
//! Each file also runs its check on a small example that breaks the rule, to show that it can fail.

mod crates;
mod modules;
mod style;
mod syntax;
mod workspace;

/// Fails with all of the problems at once, one on each line.
#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "{} problems:\n{}\n", problems.len(), problems.join("\n"));
}

//! Checks that the manual's snippets and links work.
//!
//! The pages are found by searching, so a new page is checked without being named here.
//!
//! | File | Job |
//! | --- | --- |
//! | `page` | Finds the Markdown pages, and reads their snippets, links and headings |
//! | `links` | Every relative link leads to a file, and every anchor to a heading |
//! | `rust_snippets` | No Rust snippet escapes the compiler |
//! | `toml_snippets` | The hub loads every config file, and every Cargo manifest names real features |
//! | `doctests` | Hands the Rust snippets to rustdoc. It is a module of the library, not of this test |

mod links;
mod page;
mod rust_snippets;
mod toml_snippets;

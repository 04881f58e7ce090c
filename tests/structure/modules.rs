//! Imports between the top-level modules of a crate point one way.
//!
//! The order is that of the table headed `Module` in the doc comment of the crate's `lib.rs` or
//! `main.rs`, read row by row and from left to right. A module may import only those before it.
//! Importing a name that the crate root re-exports counts as importing the module that defines it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, Macro};

use crate::workspace::{self, Source};
use crate::{assert_none, syntax};

/// What the `lib.rs` or `main.rs` of a crate says about its modules.
struct CrateRoot {
    /// The modules in its table, lowest first.
    listed: Vec<String>,
    /// The modules that it declares, apart from those that only tests have.
    declared: Vec<String>,
    /// The module that each name at the root comes from.
    origins: HashMap<String, String>,
}

impl CrateRoot {
    fn read(source: &Source) -> Self {
        let items = source.parse().items;
        let mut declared = Vec::new();
        let mut imports = Vec::new();
        for item in &items {
            match item {
                Item::Mod(module) if !is_for_tests(module) => {
                    declared.push(module.ident.to_string());
                }
                Item::Use(item) => imports.extend(syntax::imports(&item.tree)),
                _ => {}
            }
        }
        let mut origins: HashMap<_, _> =
            declared.iter().map(|module| (module.clone(), module.clone())).collect();
        for mut import in imports {
            import.path.retain(|segment| segment != "crate" && segment != "self");
            if declared.contains(&import.path[0]) {
                let last = import.path[import.path.len() - 1].clone();
                let name = if import.name == "self" { last } else { import.name };
                origins.entry(name).or_insert(import.path.remove(0));
            }
        }
        Self { listed: listed_modules(&source.text), declared, origins }
    }

    fn rank(&self, module: &str) -> Option<usize> {
        self.listed.iter().position(|listed| listed == module)
    }
}

/// Whether the module's `#[cfg]` is `test` or `doctest`, or an `all(…)` that begins with one of
/// them.
fn is_for_tests(module: &ItemMod) -> bool {
    let lists = module.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.filter(|list| list.path.is_ident("cfg")).any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        let first = condition.trim_start_matches("all(").split([',', ')']).next();
        matches!(first, Some("test" | "doctest"))
    })
}

/// The names between backticks in the first column of the table of modules.
fn listed_modules(text: &str) -> Vec<String> {
    text.lines()
        .skip_while(|line| !line.starts_with("//! | Module"))
        .map_while(|line| line.strip_prefix("//! |")?.split('|').next())
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(|name| name.trim_end_matches('/').to_owned())
        .collect()
}

/// Collects the names at the crate root that the paths in one file go through.
struct RootNames {
    /// How many modules below the crate root the visitor is.
    depth: usize,
    names: BTreeSet<String>,
}

impl RootNames {
    fn add(&mut self, path: &[String]) {
        let path = path.strip_prefix(&["self".to_owned()]).unwrap_or(path);
        let steps_up = path.iter().take_while(|segment| *segment == "super").count();
        if path.first().is_some_and(|first| first == "crate") {
            self.names.extend(path.get(1).cloned());
        } else if steps_up == self.depth {
            self.names.extend(path.get(steps_up).cloned());
        }
    }
}

impl Visit<'_> for RootNames {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        for import in syntax::imports(&item.tree) {
            self.add(&import.path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&path.segments.iter().map(|part| part.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.visit_path(&call.path);
        syntax::visit_arguments(self, call);
    }
}

/// The modules that lead to a file: `run/actor.rs` gives `run` and `actor`, and `run/mod.rs` `run`.
fn module_path(file: &Path) -> Vec<String> {
    let parts = file.with_extension("");
    parts.iter().filter(|part| *part != "mod").map(|part| part.display().to_string()).collect()
}

fn problems(root_file: &Path, sources: &[Source]) -> Vec<String> {
    let root = CrateRoot::read(sources.iter().find(|source| source.path == root_file).unwrap());
    let root_name = root_file.display();
    let mut problems = Vec::new();
    for module in root.declared.iter().filter(|module| !root.listed.contains(module)) {
        problems.push(format!("{root_name}: its table of modules does not list `{module}`"));
    }
    for module in root.listed.iter().filter(|module| !root.declared.contains(module)) {
        problems.push(format!("{root_name}: its table lists `{module}`, which is not a module"));
    }

    for source in sources {
        let Ok(file) = source.path.strip_prefix(root_file.parent().unwrap()) else { continue };
        let modules = module_path(file);
        let own = &modules[0];
        let Some(own_rank) = root.rank(own) else { continue };
        let mut used = RootNames { depth: modules.len(), names: BTreeSet::new() };
        used.visit_file(&source.parse());
        let file = source.path.display();
        for name in used.names {
            if name == "*" {
                problems.push(format!("{file}: a glob import of the crate root hides its imports"));
            } else if let Some(origin) = root.origins.get(&name)
                && root.rank(origin) > Some(own_rank)
            {
                problems.push(format!(
                    "{file}: `{name}` belongs to `{origin}`, which is listed after `{own}`"
                ));
            }
        }
    }
    problems
}

#[test]
fn modules_import_only_those_listed_before_them() {
    let sources = workspace::sources();
    let roots = workspace::crate_roots();
    assert_none(&roots.iter().flat_map(|root| problems(root, &sources)).collect::<Vec<_>>());
}

/// The problems of a crate of three modules in which `file` has this text.
fn problems_with(file: &str, text: &str) -> Vec<String> {
    let root = "\
//! | Module | Job |
//! | --- | --- |
//! | `low` | Is used by `high` |
//! | [`middle`], `high` | |
mod high;
mod low;
pub mod middle;
#[cfg(test)]
mod testing;
#[cfg(all(doctest, unix))]
mod manual;
pub use crate::high::{inner::{self, Top as Renamed}, Top};
pub use low::Bottom;
";
    let sources = [Source::new("src/lib.rs", root), Source::new(file, text)];
    problems(Path::new("src/lib.rs"), &sources)
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (file, text) in [
        ("src/low.rs", "use crate::high::Top;"),
        ("src/middle.rs", "use crate::{low, high::{self as above}};"),
        ("src/low.rs", "use crate::Top;"),
        ("src/low.rs", "use crate::Renamed;"),
        ("src/low.rs", "use crate::inner;"),
        ("src/low.rs", "use super::*;"),
        ("src/low/mod.rs", "use super::middle;"),
        ("src/low/part.rs", "fn f() -> Vec<super::super::Top> { Vec::new() }"),
        ("src/low.rs", "mod inline { use super::super::high; }"),
        ("src/low.rs", "fn f() { crate::high::run() }"),
        ("src/low.rs", "fn f() { assert!(crate::high::is_up()) }"),
        ("src/low.rs", "fn f() { select! { () = sleep() => [crate::high::run(), 1], } }"),
        ("src/low.rs", "macro_rules! run { () => { $crate::high::run() } }"),
    ] {
        assert_eq!(problems_with(file, text).len(), 1, "{text}");
    }
}

#[test]
fn downward_and_inner_imports_are_allowed() {
    for (file, text) in [
        ("src/high.rs", "use crate::{Bottom, Top, low, middle};"),
        ("src/low/part.rs", "use super::{high, *};"),
        ("src/low.rs", "mod tests { use super::*; use crate::testing; }"),
        ("src/low.rs", "/// See [`crate::Top`].\npub(crate) fn f() { high::run() }"),
    ] {
        assert_none(&problems_with(file, text));
    }
}

#[test]
fn a_table_that_is_out_of_date_is_found() {
    let root = Source::new("lib.rs", "//! | Module |\n//! | `old` |\nmod new;");
    assert_eq!(
        problems(Path::new("lib.rs"), &[root]),
        [
            "lib.rs: its table of modules does not list `new`",
            "lib.rs: its table lists `old`, which is not a module"
        ]
    );
}

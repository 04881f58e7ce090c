//! Three rules that clippy has no lint for.

use syn::visit::{self, Visit};
use syn::{Expr, ExprAssign, ItemImpl, ItemUse, Local, Macro, Pat, Signature, Type, Visibility};

use crate::workspace::{self, Source};
use crate::{assert_none, syntax};

/// A rule's problems in one file.
type Rule = fn(&Source) -> Vec<String>;

/// A front page re-exports by name, so that a reader can see what is public and where it is from.
fn glob_reexports(source: &Source) -> Vec<String> {
    struct Globs(Vec<String>);

    impl Visit<'_> for Globs {
        fn visit_item_use(&mut self, item: &ItemUse) {
            for import in syntax::imports(&item.tree) {
                if import.name == "*" && !matches!(item.vis, Visibility::Inherited) {
                    self.0.push(format!("`{}` is a glob re-export", import.path.join("::")));
                }
            }
        }
    }

    let mut found = Globs(Vec::new());
    if source.path.ends_with("lib.rs") {
        found.visit_file(&source.parse());
    }
    found.0
}

/// The methods of `Hub` stay in `hub/`, so that no lower module can reach all the parts through it.
fn stray_hub_methods(source: &Source) -> Vec<String> {
    struct HubImpls(Vec<String>);

    impl Visit<'_> for HubImpls {
        fn visit_item_impl(&mut self, item: &ItemImpl) {
            if let Type::Path(owner) = &*item.self_ty
                && owner.path.segments.last().is_some_and(|name| name.ident == "Hub")
                && item.trait_.is_none()
            {
                self.0.push("`impl Hub` belongs in runtime/bus/src/hub".into());
            }
            visit::visit_item_impl(self, item);
        }
    }

    let mut found = HubImpls(Vec::new());
    if !source.path.starts_with("runtime/bus/src/hub") {
        found.visit_file(&source.parse());
    }
    found.0
}

/// In `let (a, b) = (x, y)` and `(a, b) = (x, y)`, a reader has to count to pair names and values.
fn paired_bindings(source: &Source) -> Vec<String> {
    struct Pairs {
        /// The function that the visitor is in, since `syn` gives no line numbers here.
        function: String,
        problems: Vec<String>,
    }

    impl Pairs {
        fn report(&mut self) {
            self.problems
                .push(format!("`{}` binds several values in one statement", self.function));
        }
    }

    impl Visit<'_> for Pairs {
        fn visit_signature(&mut self, signature: &Signature) {
            self.function = signature.ident.to_string();
        }

        fn visit_local(&mut self, local: &Local) {
            let pattern = if let Pat::Type(typed) = &local.pat { &typed.pat } else { &local.pat };
            // A `let … else` over a tuple tests its parts together, which is what tuples are for.
            if let (Pat::Tuple(_), Some(init)) = (pattern, &local.init)
                && matches!(*init.expr, Expr::Tuple(_))
                && init.diverge.is_none()
            {
                self.report();
            }
            visit::visit_local(self, local);
        }

        fn visit_expr_assign(&mut self, assignment: &ExprAssign) {
            if matches!((&*assignment.left, &*assignment.right), (Expr::Tuple(_), Expr::Tuple(_))) {
                self.report();
            }
            visit::visit_expr_assign(self, assignment);
        }

        fn visit_macro(&mut self, call: &Macro) {
            syntax::visit_arguments(self, call);
        }
    }

    let mut found = Pairs { function: "(top level)".into(), problems: Vec::new() };
    found.visit_file(&source.parse());
    found.problems
}

#[track_caller]
fn assert_workspace_keeps(rule: Rule) {
    let mut problems = Vec::new();
    for source in workspace::sources() {
        let file = source.path.display();
        problems.extend(rule(&source).iter().map(|problem| format!("{file}: {problem}")));
    }
    assert_none(&problems);
}

#[test]
fn front_pages_reexport_by_name() {
    assert_workspace_keeps(glob_reexports);
}

#[test]
fn the_hubs_methods_are_in_its_own_module() {
    assert_workspace_keeps(stray_hub_methods);
}

#[test]
fn a_statement_binds_one_value() {
    assert_workspace_keeps(paired_bindings);
}

#[test]
fn each_rule_finds_what_breaks_it_and_nothing_else() {
    let count = |rule: Rule, path, text| rule(&Source::new(path, text)).len();

    assert_eq!(count(glob_reexports, "src/lib.rs", "pub use a::{b, c::*};"), 1);
    assert_eq!(count(glob_reexports, "src/lib.rs", "pub mod a { pub use b::*; }"), 1);
    assert_eq!(count(glob_reexports, "src/lib.rs", "mod tests { use super::*; }"), 0);

    assert_eq!(count(stray_hub_methods, "runtime/bus/src/run.rs", "impl crate::Hub {}"), 1);
    assert_eq!(count(stray_hub_methods, "runtime/bus/src/run.rs", "impl HubError {}"), 0);
    assert_eq!(count(stray_hub_methods, "runtime/bus/src/hub/runs.rs", "impl Hub {}"), 0);

    for (text, expected) in [
        ("fn f() { let (a, b) = (x, y); }", 1),
        ("fn f() { let (a, b): (u8, u8) = (x, y); }", 1),
        ("fn f() { (a.x, a.y) = (x, y); }", 1),
        ("fn f() { select! { () = x => { let (a, b) = (x, y); } } }", 1),
        ("fn f() { let (a, b) = split(); let pair = (x, y); }", 0),
        ("fn f() { let (Some(a), Some(b)) = (x, y) else { return }; }", 0),
    ] {
        assert_eq!(count(paired_bindings, "any.rs", text), expected, "{text}");
    }
}

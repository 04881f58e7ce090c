//! Reads the two things that `syn` leaves as they were written: `use` trees and macro arguments.

use syn::buffer::{Cursor, TokenBuffer};
use syn::parse::Parser;
use syn::visit::Visit;
use syn::{Block, Macro, Path, PathSegment, UseTree};

/// One name that a `use` item brings in.
pub struct Import {
    /// The path that it comes from. That of a glob ends with `*`.
    pub path: Vec<String>,
    /// The name that it has afterwards.
    pub name: String,
}

/// Flattens `a::{b, c as d}` into `a::b` and `a::c`.
pub fn imports(tree: &UseTree) -> Vec<Import> {
    let leaf = |from: String, name: String| vec![Import { path: vec![from], name }];
    match tree {
        UseTree::Name(used) => leaf(used.ident.to_string(), used.ident.to_string()),
        UseTree::Rename(used) => leaf(used.ident.to_string(), used.rename.to_string()),
        UseTree::Glob(_) => leaf("*".into(), "*".into()),
        UseTree::Group(group) => group.items.iter().flat_map(imports).collect(),
        UseTree::Path(parent) => {
            let mut imports = imports(&parent.tree);
            for import in &mut imports {
                import.path.insert(0, parent.ident.to_string());
            }
            imports
        }
    }
}

/// Shows `visitor` the statements and the paths among a macro's arguments.
pub fn visit_arguments(visitor: &mut impl for<'ast> Visit<'ast>, call: &Macro) {
    visit_tokens(visitor, TokenBuffer::new2(call.tokens.clone()).begin());
}

fn visit_tokens(visitor: &mut impl for<'ast> Visit<'ast>, mut cursor: Cursor<'_>) {
    if let Ok(statements) = Block::parse_within.parse2(cursor.token_stream()) {
        for statement in &statements {
            visitor.visit_stmt(statement);
        }
        return;
    }
    // The macro has a syntax of its own, so only its paths and its brackets can be recognised.
    while let Some((_, after_token)) = cursor.token_tree() {
        if let Some((inside, ..)) = cursor.any_group() {
            visit_tokens(visitor, inside);
        }
        cursor = match path_at(cursor) {
            Some((path, after_path)) => {
                visitor.visit_path(&path);
                after_path
            }
            None => after_token,
        };
    }
}

/// The path that begins at `cursor`, and the position after it.
fn path_at(cursor: Cursor<'_>) -> Option<(Path, Cursor<'_>)> {
    let (first, mut cursor) = cursor.ident()?;
    let mut path = Path::from(first);
    while let Some((next, rest)) = after_colon(cursor).and_then(after_colon).and_then(Cursor::ident)
    {
        path.segments.push(PathSegment::from(next));
        cursor = rest;
    }
    Some((path, cursor))
}

fn after_colon(cursor: Cursor<'_>) -> Option<Cursor<'_>> {
    cursor.punct().filter(|(mark, _)| mark.as_char() == ':').map(|(_, rest)| rest)
}

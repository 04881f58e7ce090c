//! Finds the workspace's packages and its Rust files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Directories that hold what tools have built or installed.
const NOT_OURS: [&str; 4] = [".git", ".venv", "node_modules", "target"];

/// A package, as `cargo metadata` describes it.
#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub dependencies: Vec<Dependency>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Dependency {
    pub name: String,
    /// `dev` or `build`. An ordinary dependency has no kind.
    pub kind: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    kind: [String; 1],
    src_path: PathBuf,
}

/// A Rust file. Its path is relative to the workspace.
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn new(path: &str, text: &str) -> Self {
        Self { path: path.into(), text: text.into() }
    }

    pub fn parse(&self) -> syn::File {
        syn::parse_file(&self.text)
            .unwrap_or_else(|error| panic!("{} is not Rust: {error}", self.path.display()))
    }
}

pub fn packages() -> Vec<Package> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }

    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(ROOT)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Metadata>(&output.stdout).unwrap().packages
}

/// The `lib.rs` of every library and the `main.rs` of every program.
pub fn crate_roots() -> Vec<PathBuf> {
    packages()
        .into_iter()
        .flat_map(|package| package.targets)
        .filter(|target| target.kind == ["lib"] || target.kind == ["bin"])
        .map(|target| relative(&target.src_path))
        .collect()
}

/// Every Rust file in the repository, including tests, examples and benchmarks.
pub fn sources() -> Vec<Source> {
    let mut sources = Vec::new();
    let mut directories = vec![PathBuf::from(ROOT)];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let path = entry.path();
            if NOT_OURS.iter().any(|name| entry.file_name() == *name) {
                continue;
            }
            if entry.file_type().unwrap().is_dir() {
                directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                sources.push(Source { path: relative(&path), text });
            }
        }
    }
    sources.sort_by(|one, other| one.path.cmp(&other.path));
    sources
}

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix(ROOT).unwrap().to_owned()
}

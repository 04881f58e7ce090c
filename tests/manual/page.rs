//! The manual's Markdown pages, and the parts of them that can be checked.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// The directories that are searched for pages, with everything below them.
const DIRECTORIES: [&str; 3] = ["docs", "examples", "adapters"];

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[derive(Default)]
pub struct Page {
    /// The path from the root of the repository.
    pub path: PathBuf,
    pub snippets: Vec<Snippet>,
    /// The page's links and images.
    pub links: Vec<Link>,
    /// The anchor of each heading.
    pub anchors: Vec<String>,
}

pub struct Snippet {
    /// The page and the line, as `docs/llm.md:6`.
    pub location: String,
    /// What follows the opening fence. An indented block has no label.
    pub label: String,
    pub code: String,
}

pub struct Link {
    /// The page and the line, as `docs/llm.md:6`.
    pub location: String,
    pub target: String,
}

impl Page {
    /// Reads the pages at the root of the repository and those in [`DIRECTORIES`].
    pub fn all() -> Vec<Self> {
        let mut files = entries(root());
        for directory in DIRECTORIES {
            add_files_below(&root().join(directory), &mut files);
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "md"));
        files.sort();
        files.iter().map(|file| Self::read(file.strip_prefix(root()).unwrap())).collect()
    }

    pub fn read(path: &Path) -> Self {
        Self::parse(path, &fs::read_to_string(root().join(path)).unwrap())
    }

    pub fn parse(path: impl Into<PathBuf>, markdown: &str) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        // This holds the text since the start of the current heading or code block.
        let mut text = String::new();
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let location = || {
                let line = markdown[..range.start].matches('\n').count() + 1;
                format!("{}:{line}", page.path.display())
            };
            match event {
                Event::Text(piece) | Event::Code(piece) => text.push_str(&piece),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Link { location: location(), target: dest_url.to_string() });
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let label = match kind {
                        CodeBlockKind::Fenced(label) => label.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    page.snippets.push(Snippet {
                        location: location(),
                        label,
                        code: String::new(),
                    });
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.snippets.last_mut().unwrap().code.push_str(&text);
                }
                _ => {}
            }
        }
        page
    }

    /// Adds the anchor that GitHub gives to `heading`. GitHub numbers a heading that is repeated.
    fn add_anchor(&mut self, heading: &str) {
        let mut plain = heading.to_lowercase().replace(' ', "-");
        plain.retain(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'));
        let mut anchor = plain.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{plain}-{repeats}");
        }
        self.anchors.push(anchor);
    }
}

/// Fails with all of `problems`, one on a line, unless there are none.
#[track_caller]
pub fn assert_no_problems(problems: impl IntoIterator<Item = String>) {
    let problems: Vec<String> = problems.into_iter().collect();
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}

fn add_files_below(directory: &Path, files: &mut Vec<PathBuf>) {
    for entry in entries(directory) {
        if entry.is_dir() {
            add_files_below(&entry, files);
        } else {
            files.push(entry);
        }
    }
}

/// Lists `directory`, without what builds and package managers have put there.
fn entries(directory: &Path) -> Vec<PathBuf> {
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        !name.starts_with('.') && name != "node_modules" && name != "target" && !path.is_symlink()
    };
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_ours).collect()
}

#[test]
fn the_search_finds_pages_at_the_root_and_in_each_directory() {
    let found: Vec<PathBuf> = Page::all().into_iter().map(|page| page.path).collect();
    for path in
        ["README.md", "docs/http.md", "examples/copilotkit/README.md", "adapters/browser/README.md"]
    {
        assert!(found.contains(&path.into()), "{path} is not among {found:?}");
    }
}

#[test]
fn headings_get_the_anchors_that_github_gives_them() {
    let page = Page::parse("page.md", "# AG-UI 0.x\n## `check FILE|-`\n## Limits\n### Limits\n");
    assert_eq!(page.anchors, ["ag-ui-0x", "check-file-", "limits", "limits-1"]);
}

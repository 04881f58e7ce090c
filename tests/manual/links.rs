//! Every relative link leads to a file, and every anchor to a heading.

use std::path::Path;

use crate::page::{Page, assert_no_problems, root};

/// Describes each link of `page` that leads nowhere. Links to other sites are not followed.
fn broken_links(page: &Page) -> Vec<String> {
    let mut problems = Vec::new();
    for link in page.links.iter().filter(|link| !link.target.contains("://")) {
        let (file, anchor) = link.target.split_once('#').unwrap_or((&link.target, ""));
        let path = page.path.with_file_name(file);
        let has_anchor = |target: &Page| target.anchors.iter().any(|known| known == anchor);
        let resolves = if file.is_empty() {
            has_anchor(page)
        } else {
            root().join(&path).exists() && (anchor.is_empty() || has_anchor(&Page::read(&path)))
        };
        if !resolves {
            problems.push(format!("{}: {} leads nowhere", link.location, link.target));
        }
    }
    problems
}

/// Describes each page to which `readme` has no link. The READMEs of other directories need none.
fn unlisted_pages(readme: &Page, pages: &[Page]) -> Vec<String> {
    let is_listed =
        |page: &Page| readme.links.iter().any(|link| page.path == Path::new(&link.target));
    let unlisted =
        pages.iter().filter(|page| !page.path.ends_with("README.md") && !is_listed(page));
    unlisted.map(|page| format!("the README does not list {}", page.path.display())).collect()
}

#[test]
fn every_link_resolves() {
    assert_no_problems(Page::all().iter().flat_map(broken_links));
}

#[test]
fn the_readme_lists_every_page() {
    assert_no_problems(unlisted_pages(&Page::read(Path::new("README.md")), &Page::all()));
}

#[test]
fn a_missing_file_or_heading_is_reported() {
    let markdown = "# Here

[ok](#here) [ok](http.md#routes) [ok](../examples) [ok](https://example.com/#elsewhere)

[bad](#there) [bad](http.md#nothing) ![bad](nothing.png)

| In a table |
| --- |
| [bad](nothing.md#here) |
";
    assert_eq!(
        broken_links(&Page::parse("docs/new.md", markdown)),
        [
            "docs/new.md:5: #there leads nowhere",
            "docs/new.md:5: http.md#nothing leads nowhere",
            "docs/new.md:5: nothing.png leads nowhere",
            "docs/new.md:9: nothing.md#here leads nowhere",
        ]
    );
}

#[test]
fn a_page_that_the_readme_lacks_is_reported() {
    let readme = Page::parse("README.md", "[Old](docs/old.md)");
    let pages = [Page::parse("docs/old.md", ""), Page::parse("docs/new.md", "")];
    assert_eq!(unlisted_pages(&readme, &pages), ["the README does not list docs/new.md"]);
}

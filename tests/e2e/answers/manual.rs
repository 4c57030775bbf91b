//! The manual says what the binary does.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn pages_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths =
        entries.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn examples(page: &str) -> impl Iterator<Item = &str> {
    page.split("```corefile\n").skip(1).map(|rest| rest.split("```").next().unwrap())
}

#[test]
fn every_example_loads() {
    let sandbox = Sandbox::new();
    let mut loaded = 0;
    for path in
        pages_under(&repository_path("docs")).into_iter().chain([repository_path("README.md")])
    {
        for example in examples(&fs::read_to_string(&path).unwrap()) {
            if super::stock_corefiles::is_compiled_in(example) {
                sandbox.write("Corefile", example);
                let checked = sandbox.run(&["check", "Corefile"]);
                assert_eq!(checked.code, 0, "in {}:\n{}", path.display(), checked.output());
                loaded += 1;
            }
        }
    }
    assert!(loaded > 30, "only {loaded} examples were found");
}

#[test]
fn every_directive_has_a_page_with_an_example_and_a_row_in_the_table() {
    let listing = Sandbox::new().run(&["-plugins"]).success().stdout;
    assert!(listing.lines().any(|directive| directive == "forward"), "{listing}");
    let table = repository_text("docs/coredns.md");
    for directive in listing.lines() {
        let link = format!("directives/{directive}.md");
        assert!(table.contains(&format!("({link})")), "docs/coredns.md does not link to {link}");
        let page = repository_text(&format!("docs/{link}"));
        assert!(page.starts_with(&format!("# {directive}\n")), "{link} has the wrong title");
        assert!(page.contains("\n## Syntax\n"), "{link} gives no syntax");
        let uses_it = |example: &str| example.split_whitespace().any(|word| word == directive);
        assert!(examples(&page).any(uses_it), "{link} has no example of its directive");
    }
}

//! The manual and the committed schema stay true.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::Sandbox;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths
        .chain([root().join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(root().join(name)).unwrap()
}

#[track_caller]
fn assert_loads(yaml: &str, place: &Path) {
    let variables = Regex::new(r"\$\{(?:origin:)?([A-Z_]+)\}").unwrap();
    let sandbox = variables
        .captures_iter(yaml)
        .fold(Sandbox::new(), |sandbox, found| {
            sandbox.env(&found[1], "http://example.test")
        });
    sandbox.write("abide.yaml", yaml);
    let checked = sandbox.run(&["check"]);
    assert_eq!(
        (checked.code, checked.stderr.as_str()),
        (Some(0), ""),
        "{}:\n{yaml}",
        place.display()
    );
}

#[test]
fn every_whole_example_in_the_docs_loads_without_a_warning() {
    let blocks = Regex::new(r"(?s)```yaml\n(.*?)```").unwrap();
    let mut loaded = 0;
    for (path, text) in pages() {
        for block in blocks
            .captures_iter(&text)
            .filter(|block| block[1].lines().any(|line| line == "upstreams:"))
        {
            assert_loads(&block[1], &path);
            loaded += 1;
        }
    }
    assert!(loaded >= 10, "only {loaded} examples were found");
}

#[test]
fn the_minimal_and_the_full_example_load() {
    for name in ["config/minimal.yaml", "config/full.yaml"] {
        assert_loads(&page(name), Path::new(name));
    }
}

#[test]
fn the_committed_schema_is_fresh() {
    let printed = Sandbox::new().run(&["schema"]).stdout;
    assert!(
        printed == page("config/abide.schema.json"),
        "run: cargo run -- schema > config/abide.schema.json"
    );
}

#[test]
fn every_key_is_described_and_is_in_the_full_example() {
    let schema: serde_json::Value =
        serde_json::from_str(&page("config/abide.schema.json")).unwrap();
    let full = page("config/full.yaml");
    for section in schema["definitions"]
        .as_object()
        .unwrap()
        .values()
        .chain([&schema])
    {
        for (key, property) in section["properties"].as_object().into_iter().flatten() {
            assert!(
                property["description"].is_string(),
                "`{key}` has no description"
            );
            assert!(full.contains(key), "`{key}` is not in config/full.yaml");
        }
    }
}

#[test]
fn every_reason_for_giving_up_has_a_row_in_the_troubleshooting_page() {
    let abide = crate::harness::Abide::proxy("http://127.0.0.1:1", "");
    let (metrics, text) = (
        abide.ask_admin("GET", "/metrics").text(),
        page("docs/troubleshooting.md"),
    );
    let reasons = Regex::new(r#"abide_give_ups_total\{reason="(\w+)""#).unwrap();
    let missing = |found: &regex::Captures<'_>| !text.contains(&format!("| `{}` |", &found[1]));
    assert_eq!(reasons.find_iter(&metrics).count(), 14);
    assert_eq!(
        reasons
            .captures_iter(&metrics)
            .find(missing)
            .map(|found| found[1].to_owned()),
        None
    );
}

#[test]
fn every_relative_link_leads_somewhere() {
    let links = Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (path, text) in pages() {
        for link in links.captures_iter(&text) {
            assert!(
                path.parent().unwrap().join(&link[1]).exists(),
                "{}: {}",
                path.display(),
                &link[1]
            );
        }
    }
}

#[test]
fn imports_run_the_way_that_the_architecture_page_says() {
    let text = page("docs/ARCHITECTURE.md");
    let layers: Vec<Vec<&str>> = text
        .lines()
        .find(|line| line.starts_with("cli ->"))
        .unwrap()
        .split(" -> ")
        .map(|layer| layer.split(", ").collect())
        .collect();
    let depth = |module: &str| {
        layers
            .iter()
            .position(|layer| layer.contains(&module))
            .unwrap_or_else(|| panic!("{module} is in no layer"))
    };
    let (imports, impure) = (
        Regex::new(r"crate::(\w+)").unwrap(),
        Regex::new(r"tokio|hyper::|fastrand|::now\(|std::fs").unwrap(),
    );
    for module in layers.concat() {
        let mut paths = vec![root().join("src").join(module)];
        while let Some(path) = paths.pop() {
            let Ok(source) = fs::read_to_string(&path) else {
                paths.extend(
                    fs::read_dir(path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
                continue;
            };
            for import in imports.captures_iter(&source) {
                assert!(
                    &import[1] == module || depth(&import[1]) > depth(module),
                    "{} imports {}",
                    path.display(),
                    &import[1]
                );
            }
            assert!(
                module != "policy" || path.ends_with("tests.rs") || !impure.is_match(&source),
                "{} is not pure",
                path.display()
            );
        }
    }
}

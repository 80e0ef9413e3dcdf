//! No file of the source imports one that imports it, however indirectly.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// A module's path, and its source without its tests.
type Modules = BTreeMap<Vec<String>, String>;

fn read_modules(folder: &Path, module: &[String], modules: &mut Modules) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = if name == "mod" {
            module.to_vec()
        } else {
            [module, &[name]].concat()
        };
        if path.is_dir() {
            read_modules(&path, &own, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(path).unwrap();
            modules.insert(
                own,
                source
                    .split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .into(),
            );
        }
    }
}

/// The module that a path such as `super::gate::Gate` ends in.
fn resolve(modules: &Modules, from: &[String], path: &str) -> Vec<String> {
    let mut module = from.to_vec();
    for segment in path.split("::").map(str::trim) {
        match segment {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            name if modules.contains_key(&[&module[..], &[name.into()]].concat()) => {
                module.push(name.into())
            }
            _ => break,
        }
    }
    module
}

#[test]
fn there_is_no_circle_of_imports_among_files() {
    let mut modules = Modules::new();
    read_modules(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut modules,
    );
    let import =
        Regex::new(r"(?m)^(?:pub\S* )?use ((?:self|super|crate)::[\w:]*)(?:\{([^;]*)\})?").unwrap();
    let mut imports = BTreeMap::new();
    for (module, source) in &modules {
        let mut imported = BTreeSet::new();
        for found in import.captures_iter(source) {
            for item in found.get(2).map_or("", |list| list.as_str()).split(',') {
                if !item.trim().is_empty() || found.get(2).is_none() {
                    imported.insert(resolve(&modules, module, &format!("{}{item}", &found[1])));
                }
            }
        }
        imported.remove(module);
        imports.insert(module, imported);
    }
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 500);

    // What is left once everything that imports nothing has been peeled away is in a circle, or leads to one.
    while let Some(leaf) = imports.iter().find_map(|(module, imported)| {
        imported
            .iter()
            .all(|other| !imports.contains_key(other))
            .then_some(*module)
    }) {
        imports.remove(leaf);
    }
    assert_eq!(
        imports
            .keys()
            .map(|module| module.join("/"))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

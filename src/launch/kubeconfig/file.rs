//! Reads the user's kubeconfig files, and merges them as kubectl does.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

use base64::prelude::*;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::config::from_utf16;

const MAX_FILE: u64 = 16 << 20;

/// The settings of a cluster, a user or a context. What abide does not know of is kept as it is.
pub type Settings = Map<String, Value>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, expecting = "a kubeconfig")]
pub struct Kubeconfig {
    #[serde(deserialize_with = "null_as_empty")]
    pub clusters: Vec<Cluster>,
    #[serde(deserialize_with = "null_as_empty")]
    pub users: Vec<User>,
    #[serde(deserialize_with = "null_as_empty")]
    pub contexts: Vec<Context>,
    #[serde(rename = "current-context", deserialize_with = "null_as_empty")]
    pub current_context: String,
    #[serde(flatten)]
    rest: Settings,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub cluster: Settings,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub user: Settings,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Context {
    pub name: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub context: Settings,
}

fn null_as_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Kubeconfig {
    /// From the files in `KUBECONFIG`, or else `~/.kube/config`. A file that does not exist is skipped.
    pub fn load() -> Result<Self, String> {
        let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        };
        let mut merged: Option<Self> = None;
        for path in &paths {
            let bytes = match read(path) {
                Ok(bytes) => bytes,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
            };
            let mut next = Self::parse(&bytes)
                .map_err(|why| format!("{} is not a valid kubeconfig: {why}", path.display()))?;
            next.resolve_paths(path.parent().unwrap_or(path));
            merged.get_or_insert_default().merge(next);
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let names = names.join(", ");
        match merged {
            None => Err(format!("there is no kubeconfig at {names}")),
            Some(merged) if merged.contexts.is_empty() => {
                Err(format!("there is no context in {names}"))
            }
            Some(merged) => Ok(merged),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = match from_utf16(bytes) {
            Some(text) => text.ok(),
            None => String::from_utf8(bytes.to_vec()).ok(),
        };
        let text = text.ok_or("it is neither UTF-8 nor UTF-16")?;
        // Like kubectl, read the first document, and let the last of a repeated key win.
        let mut documents = serde_yaml::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let first = documents.next().map(Value::deserialize).transpose();
        let tree = first.and_then(serde_yaml::to_value);
        let mut tree = tree.map_err(|error| error.to_string())?;
        tree.apply_merge().map_err(|error| error.to_string())?;
        // serde's own message would quote the value, which may be a token.
        let parsed: Option<Self> = serde_yaml::from_value(tree).map_err(|_| {
            "it needs the lists `clusters`, `users` and `contexts`, with a `name` in each entry"
        })?;
        Ok(parsed.unwrap_or_default())
    }

    /// The first file to give a name, or the current context, wins.
    fn merge(&mut self, later: Self) {
        fn extend<T>(list: &mut Vec<T>, later: Vec<T>, name: fn(&T) -> &String) {
            for entry in later {
                if !list.iter().any(|own| name(own) == name(&entry)) {
                    list.push(entry);
                }
            }
        }
        extend(&mut self.clusters, later.clusters, |entry| &entry.name);
        extend(&mut self.users, later.users, |entry| &entry.name);
        extend(&mut self.contexts, later.contexts, |entry| &entry.name);
        if self.current_context.is_empty() {
            self.current_context = later.current_context;
        }
        for (key, value) in later.rest {
            self.rest.entry(key).or_insert(value);
        }
    }

    /// A path is relative to the file that holds it, and the copy will be elsewhere.
    fn resolve_paths(&mut self, folder: &Path) {
        let resolve = |settings: &mut Settings, key: &str| {
            let path = text(settings, key).and_then(|path| path::absolute(folder.join(path)).ok());
            if let Some(path) = path {
                settings.insert(key.into(), path.to_string_lossy().into());
            }
        };
        for entry in &mut self.clusters {
            resolve(&mut entry.cluster, "certificate-authority");
        }
        for entry in &mut self.users {
            for key in ["client-certificate", "client-key", "tokenFile"] {
                resolve(&mut entry.user, key);
            }
            // A bare name is sought on PATH.
            if let Some(Value::Object(exec)) = entry.user.get_mut("exec")
                && text(exec, "command").is_some_and(|command| command.contains('/'))
            {
                resolve(exec, "command");
            }
        }
    }
}

/// A setting that is text, and not empty.
pub fn text<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key)?.as_str().filter(|text| !text.is_empty())
}

/// The PEM that is either in `KEY-data`, or in the file that `KEY` names.
pub fn pem(settings: &Settings, key: &str) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = text(settings, &format!("{key}-data")) {
        let decoded = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
        return decoded
            .map(Some)
            .map_err(|_| format!("its `{key}-data` is not base64"));
    }
    let Some(path) = text(settings, key) else {
        return Ok(None);
    };
    read(Path::new(path))
        .map(Some)
        .map_err(|error| format!("cannot read its `{key}`, {path}: {error}"))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(io::Error::other(
            "the file is too large: the limit is 16 MiB",
        ));
    }
    Ok(bytes)
}

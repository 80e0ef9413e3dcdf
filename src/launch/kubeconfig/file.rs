//! One kubeconfig file: how it is read, changed and written.

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path};

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::from_utf16;
use crate::launch::setting::compile;

const MAX_FILE_SIZE: u64 = 16 << 20;
/// The kinds of entry. A file lists each under its plural, as in `clusters`.
const KINDS: [&str; 3] = ["cluster", "user", "context"];

/// The settings of a cluster, a user or a context. What abide does not know of is kept as it is.
pub type Settings = Map<String, Value>;

/// The file's tree, in which each list has become a map from a name to its settings.
#[derive(Clone, Default, PartialEq)]
pub struct Kubeconfig(Settings);

impl Kubeconfig {
    /// `None` if there is no such file.
    pub fn load(path: &Path) -> Result<Option<Self>, String> {
        let shown = path.display();
        match read(path) {
            Ok(bytes) => Self::parse(&bytes)
                .map(Some)
                .map_err(|why| format!("{shown} is not a valid kubeconfig: {why}")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(format!("cannot read {shown}: {error}")),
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
        let tree: Option<Option<Settings>> = serde_yaml::from_value(tree).ok();
        let this = tree.and_then(|tree| Self::from_lists(tree.unwrap_or_default()));
        this.ok_or(
            "it needs the lists `clusters`, `users` and `contexts`, with a `name` in each entry"
                .into(),
        )
    }

    fn from_lists(mut tree: Settings) -> Option<Self> {
        read_booleans(&mut tree);
        for kind in KINDS {
            let Some(list) = tree.get_mut(&format!("{kind}s")) else {
                continue;
            };
            let mut by_name = Map::new();
            for entry in serde_json::from_value::<Option<Vec<Value>>>(list.take())
                .ok()?
                .unwrap_or_default()
            {
                let mut settings = entry[kind].as_object().cloned().unwrap_or_default();
                read_booleans(&mut settings);
                by_name.insert(entry["name"].as_str()?.to_owned(), settings.into());
            }
            *list = by_name.into();
        }
        Some(Self(tree))
    }

    fn to_lists(&self) -> Value {
        let mut tree = self.0.clone();
        for kind in KINDS {
            if let Some(list) = tree.get_mut(&format!("{kind}s")) {
                let entry = |(name, settings)| json!({kind: settings, "name": name});
                *list = self.entries(kind).map(entry).collect();
            }
        }
        tree.into()
    }

    /// JSON is YAML too, and in it no text can be mistaken for a boolean or a number.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", self.to_lists())
    }

    /// YAML as kubectl writes it, unless that would hold a bare word which kubectl does not read as text.
    pub fn to_yaml(&self) -> String {
        let misread = compile(r"(?mi)[:-] (y|n|yes|no|on|off|[-+.\d]+_[\d_.]*)$");
        let yaml = serde_yaml::to_string(&self.to_lists()).ok();
        let yaml = yaml.filter(|yaml| !misread.is_match(yaml));
        yaml.unwrap_or_else(|| self.to_json())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn current_context(&self) -> Option<&str> {
        text(&self.0, "current-context")
    }

    pub fn entries(&self, kind: &str) -> impl Iterator<Item = (&String, &Settings)> + use<'_> {
        let list = self.0.get(&format!("{kind}s")).and_then(Value::as_object);
        let entries = list.into_iter().flatten();
        entries.filter_map(|(name, settings)| Some((name, settings.as_object()?)))
    }

    pub fn entries_mut(
        &mut self,
        kind: &str,
    ) -> impl Iterator<Item = (&String, &mut Settings)> + use<'_> {
        let entries = self.list_mut(kind).into_iter().flatten();
        entries.filter_map(|(name, settings)| Some((name, settings.as_object_mut()?)))
    }

    pub fn list_mut(&mut self, kind: &str) -> Option<&mut Settings> {
        self.0.get_mut(&format!("{kind}s"))?.as_object_mut()
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Settings> {
        self.0.get(&format!("{kind}s"))?.get(name)?.as_object()
    }

    /// Makes the changes that lead from `before` to `after`, and keeps whatever else differs from `before`.
    pub fn apply(&mut self, before: &Self, after: &Self) {
        apply(&mut self.0, &before.0, &after.0);
    }

    /// A path is relative to the file that holds it, and the copy will be elsewhere.
    pub fn with_absolute_paths(mut self, own_path: &Path) -> Self {
        let resolve = |settings: &mut Settings, key: &str| {
            let absolute = |path| path::absolute(own_path.with_file_name(path)).ok();
            if let Some(path) = text(settings, key).and_then(absolute) {
                settings.insert(key.into(), path.to_string_lossy().into());
            }
        };
        for (_, cluster) in self.entries_mut("cluster") {
            resolve(cluster, "certificate-authority");
        }
        for (_, user) in self.entries_mut("user") {
            for key in ["client-certificate", "client-key", "tokenFile"] {
                resolve(user, key);
            }
            // A bare name is sought on PATH.
            if let Some(Value::Object(exec)) = user.get_mut("exec")
                && text(exec, "command").is_some_and(|command| command.contains('/'))
            {
                resolve(exec, "command");
            }
        }
        self
    }
}

/// A three-way merge, key by key. Where both sides have changed one value, `after` wins.
fn apply(target: &mut Settings, before: &Settings, after: &Settings) {
    target.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    for (key, new) in after
        .iter()
        .filter(|(key, new)| before.get(*key) != Some(new))
    {
        match (target.get_mut(key), new) {
            (Some(Value::Object(target)), Value::Object(new)) => {
                let old = before.get(key).and_then(Value::as_object);
                apply(target, old.unwrap_or(&Map::new()), new);
            }
            _ => _ = target.insert(key.clone(), new.clone()),
        }
    }
}

/// kubectl reads YAML 1.1, which has more words for true and false than the parser here knows.
fn read_booleans(settings: &mut Settings) {
    const BOOLEANS: [&str; 4] = [
        "insecure-skip-tls-verify",
        "disable-compression",
        "provideClusterInfo",
        "colors",
    ];
    for (key, value) in settings {
        match value {
            Value::Object(inner) => read_booleans(inner),
            Value::String(word) if BOOLEANS.contains(&key.as_str()) => {
                match &*word.to_lowercase() {
                    "y" | "yes" | "on" => *value = true.into(),
                    "n" | "no" | "off" => *value = false.into(),
                    _ => {}
                }
            }
            _ => {}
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
        .take(MAX_FILE_SIZE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other(
            "the file is too large: the limit is 16 MiB",
        ));
    }
    Ok(bytes)
}

//! Finds a setting in another program's configuration files.

use std::cell::LazyCell;
use std::env;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::environment::inherited;

/// A key in a tool's configuration files.
pub struct Setting {
    /// The most important first. A path may begin as `expand` allows, and a relative one is also sought in parent
    /// folders. In `$NAME|PATH`, the path counts only if the variable is unset.
    pub files: &'static [&'static str],
    /// Captures the value in a line.
    pub regex: &'static str,
    /// Matches a line in any file whose key may apply to just one host or profile. The default roots then stay in use.
    pub scoped: Option<&'static str>,
    /// Captures the path in a line that includes another file.
    pub include: Option<&'static str>,
    /// Values that the tool takes from its environment, ahead of any file.
    pub overrides: fn() -> Vec<String>,
}

/// The `scoped` of a key that may apply to one host or profile in whichever file it is.
pub const ANY_FILE: Option<&str> = Some("");

pub const GLOBAL: Setting = Setting {
    files: &[],
    regex: "",
    scoped: None,
    include: None,
    overrides: Vec::new,
};

impl Setting {
    /// Each value, and whether it is the user's own choice for every host.
    pub fn values(&self) -> Vec<(String, bool)> {
        let mut values = Vec::from_iter((self.overrides)().into_iter().map(|value| (value, false)));
        for pattern in self.files {
            let Some(pattern) = pattern.split('|').find(|own| expand(own).is_some()) else {
                continue;
            };
            let is_machines = pattern.starts_with(['/', '@']);
            for path in locate(pattern) {
                let text = self.text_with_includes(&path);
                let found = captures(self.regex, &text);
                let has_scope = |regex: &str| compile(&format!("(?m){regex}")).is_match(&text);
                let is_global = !found.is_empty() && !self.scoped.is_some_and(has_scope);
                // Within a file, the last line wins.
                let found = found.into_iter().rev();
                values.extend(found.map(|value| (value, is_global && !is_machines)));
            }
        }
        if self.scoped.is_none() {
            values.truncate(1);
        }
        values
    }

    /// What an included file includes is not followed.
    fn text_with_includes(&self, path: &Path) -> String {
        let mut text = read_text(path);
        let included = self.include.map(|regex| captures(regex, &text));
        for other in included
            .into_iter()
            .flatten()
            .filter_map(|name| expand(&name))
        {
            text.push('\n');
            text += &read_text(&path.parent().unwrap_or(path).join(other));
        }
        text
    }
}

pub fn compile(regex: &str) -> Regex {
    Regex::new(regex).expect("a test compiles every regex")
}

/// The value in each line that matches.
fn captures(regex: &str, text: &str) -> Vec<String> {
    // Most files do not exist, and compiling costs a run's start more than reading does.
    let regex = LazyCell::new(|| compile(regex));
    let found = text.lines().filter_map(|line| regex.captures(line));
    let value = |found: Captures<'_>| found[1].trim().trim_matches(['"', '\'']).to_owned();
    found.map(value).collect()
}

pub fn read_text(path: &Path) -> String {
    let content = read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&content);
    text.trim_start_matches('\u{feff}').to_owned()
}

/// The first of these files that exists, as an absolute path.
pub fn first_file(patterns: &[&str]) -> Option<PathBuf> {
    let mut paths = patterns.iter().filter_map(|pattern| expand(pattern));
    std::path::absolute(paths.find(|path| path.exists())?).ok()
}

/// The program that this name runs.
pub fn on_path(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(name));
    paths.find(|path| path.is_file())
}

/// The command's statements, as far as abide can see them: its own arguments, which end with the command, and the
/// text of any script among them. They are only searched for flags, so quoting is ignored.
pub fn statements() -> &'static [String] {
    static STATEMENTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let words: Vec<_> = env::args_os().skip(1).collect();
        let mut text = words.join(" ".as_ref()).to_string_lossy().into_owned();
        for path in words.iter().map(Path::new).filter(|path| is_script(path)) {
            text += &format!("\n{}", read_text(path));
        }
        let text = text.replace("\\\n", " ");
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        lines
            .flat_map(|line| line.split([';', '&', '|']))
            .map(Into::into)
            .collect()
    });
    &STATEMENTS
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && fs::File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
        && (start == *b"#!" || path.extension().is_some_and(|own| own == "sh"))
}

/// The first of `flags` in this statement, with or without a value.
pub fn flag_in(statement: &str, flags: &[&'static str]) -> Option<&'static str> {
    let mut words = statement.split([' ', '\t', '=', '"', '\'']);
    words.find_map(|word| flags.iter().copied().find(|flag| *flag == word))
}

/// The files that an entry of `Setting::files` stands for. A folder stands for the files in it.
fn locate(pattern: &str) -> Vec<PathBuf> {
    let Some(path) = expand(pattern) else {
        return Vec::new();
    };
    if let Ok(entries) = fs::read_dir(&path) {
        return entries.flatten().map(|entry| entry.path()).collect();
    }
    if path.is_absolute() {
        return vec![path];
    }
    let here = env::current_dir().unwrap_or_default();
    here.ancestors().map(|folder| folder.join(&path)).collect()
}

/// Replaces a leading `~`, `$NAME`, `${NAME}` or `@PROGRAM`, which is the folder above that program's `bin`. `None`
/// if there is no such variable or program.
pub fn expand(path: &str) -> Option<PathBuf> {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let start = match first.split_at_checked(1) {
        Some(("$", name)) => inherited(name.trim_matches(['{', '}']))?,
        Some(("@", program)) => on_path(program)?.parent()?.parent()?.to_str()?.to_owned(),
        Some(("~", "")) => env::home_dir()?.to_str()?.to_owned(),
        _ => first.to_owned(),
    };
    Some(PathBuf::from(start + rest))
}

/// Reads only a regular file of a sane size, since these files are not abide's and it must not hang on one.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    const MAX_SIZE: u64 = 8 << 20;
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > MAX_SIZE {
        return None;
    }
    fs::read(path).ok()
}

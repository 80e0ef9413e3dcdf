//! What `start` exports to its caller's environment, and how that is undone.
//!
//! The way back is kept in that environment too, so that it outlasts the proxy.

use std::collections::BTreeMap;
use std::env;

use super::environment::{Environment, inherited};
use super::tools;

/// Lists each exported variable as `NAME:CHECKSUM`. The checksum shows whether the user has since changed it.
const LIST: &str = "ABIDE_EXPORTED";
/// With a variable's name appended, it holds the value from before.
const OLD: &str = "ABIDE_OLD_";

/// New values for variables. `None` unsets one.
pub type Changes = BTreeMap<String, Option<String>>;

/// The changes that lead tools to the proxy, and that let `stop` find it.
pub fn to_export(environment: &Environment) -> Result<Changes, String> {
    let mut changes = Changes::new();
    let mut list = Vec::new();
    for (name, value) in environment.variables() {
        if !is_shell_name(name) {
            return Err(format!("a shell cannot export `{name}`; use `abide run`"));
        }
        let value = value.to_str();
        let value = value.ok_or_else(|| format!("the value for {name} is not UTF-8"))?;
        if let Some(old) = inherited(name) {
            changes.insert(format!("{OLD}{name}"), Some(old));
        }
        list.push(format!("{name}:{}", checksum(value)));
        changes.insert(name.clone(), Some(value.to_owned()));
    }
    changes.insert(LIST.to_owned(), Some(list.join(",")));
    Ok(changes)
}

/// The changes that take this process's environment back to what it was before `start`.
pub fn to_restore() -> Changes {
    let Some(list) = inherited(LIST) else {
        return Changes::new();
    };
    let mut changes = Changes::from([(LIST.to_owned(), None)]);
    let entries = list.split(',').filter_map(|entry| entry.split_once(':'));
    for (name, exported) in entries.filter(|(name, _)| is_shell_name(name)) {
        let keeper = format!("{OLD}{name}");
        let old = inherited(&keeper);
        if old.is_some() {
            changes.insert(keeper, None);
        }
        if env::var(name).is_ok_and(|now| checksum(&now) == exported) {
            changes.insert(name.to_owned(), old);
        }
    }
    changes
}

/// Lines for `eval`.
pub fn for_shell(changes: &Changes) -> String {
    let line = |(name, value): (&String, &Option<String>)| match value {
        Some(value) => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
        None => format!("unset {name}\n"),
    };
    changes.iter().map(line).collect()
}

/// Lines for `$GITHUB_ENV`, which can empty a variable but not unset it. To some tools an empty CA variable means
/// "do not verify", so those keep their values. And an empty `https_proxy` would hide the user's `HTTPS_PROXY` from
/// Python, so a proxy variable that was unset takes the value of its other spelling.
pub fn for_github(changes: &Changes) -> String {
    let other_spelling = |name: &str| {
        let is_proxy = name.to_ascii_lowercase().ends_with("_proxy");
        let mut spellings = changes.iter();
        spellings.find_map(|(other, value)| {
            (value.as_ref()).filter(|_| is_proxy && other.eq_ignore_ascii_case(name))
        })
    };
    let mut text = String::new();
    for (name, value) in changes {
        match value.as_ref().or_else(|| other_spelling(name)) {
            None if tools::is_ca_variable(name) => {}
            None => text += &format!("{name}=\n"),
            Some(value) if value.contains(['\n', '\r']) => {
                let end = format!("ABIDE_{:x}", fastrand::u128(..));
                text += &format!("{name}<<{end}\n{value}\n{end}\n");
            }
            Some(value) => text += &format!("{name}={value}\n"),
        }
    }
    text
}

/// The variable whose earlier value this one keeps, or else itself.
pub fn original_name(name: &str) -> &str {
    name.strip_prefix(OLD).unwrap_or(name)
}

fn checksum(value: &str) -> String {
    format!("{:x}", crc32fast::hash(value.as_bytes()))
}

fn is_shell_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

//! `${NAME}`, `${NAME:-default}`, `${origin:NAME}` and `${file:PATH}`.
//!
//! Expansion happens in parsed values, so a result is never read as YAML, nor expanded again.

use std::env::{self, VarError};

use super::diagnostic::Fault;
use super::inputs::Inputs;
use super::node::{Node, Value};

/// A few references to a large file must not fill the memory.
const MAX_EXPANDED: usize = 8 << 20;

pub fn tree(root: &mut Node, inputs: &mut Inputs) -> Result<(), Fault> {
    let mut expander = Expander {
        inputs,
        room: MAX_EXPANDED,
    };
    expander.node(root)
}

/// Expands only variables, for a preset. It gives the result and a variable's name, or `None` if there is no
/// variable. It fails with the name of one that is unset or empty.
pub fn variables_only(mut rest: &str) -> Result<Option<(String, String)>, String> {
    let mut result = String::new();
    let mut last_name = None;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, tail)) = after.split_once('}')
    {
        let value = variable(reference).ok().filter(|value| !value.is_empty());
        result += before;
        result += &value.ok_or(reference)?;
        last_name = reference.split(':').next();
        rest = tail;
    }
    Ok(last_name.map(|name| (result + rest, name.to_owned())))
}

struct Expander<'a> {
    inputs: &'a mut Inputs,
    /// How many more bytes may be put in.
    room: usize,
}

impl Expander<'_> {
    fn node(&mut self, node: &mut Node) -> Result<(), Fault> {
        match &mut node.value {
            Value::List(items) => items.iter_mut().try_for_each(|item| self.node(item)),
            Value::Map(entries) => entries
                .iter_mut()
                .try_for_each(|(_, value)| self.node(value)),
            Value::Text(text) if text.contains("${") => {
                let (result, expanded) = self.text(text).map_err(|fault| fault.at(node.origin))?;
                *text = result;
                node.expanded = expanded;
                Ok(())
            }
            Value::Text(_) | Value::Null(_) => Ok(()),
        }
    }

    /// The result, and whether anything was put into it.
    fn text(&mut self, mut rest: &str) -> Result<(String, bool), Fault> {
        let mut result = String::new();
        let mut expanded = false;
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            if before.ends_with('$') {
                result.push('{');
                rest = after;
                continue;
            }
            let unclosed = || {
                Fault::new("`${` is never closed")
                    .help("add `}`, or write `$${` for a literal `${`")
            };
            let (reference, tail) = after.split_once('}').ok_or_else(unclosed)?;
            let value = self.lookup(reference)?;
            self.room = self
                .room
                .checked_sub(value.len())
                .ok_or(Fault::new("expansions add up to more than 8 MiB"))?;
            result.push_str(&value);
            rest = tail;
            expanded = true;
        }
        Ok((result + rest, expanded))
    }

    fn lookup(&mut self, reference: &str) -> Result<String, Fault> {
        if reference.contains("${") {
            return Err(Fault::new("one `${...}` cannot hold another"));
        }
        if let Some(path) = reference.strip_prefix("file:") {
            let bytes = self
                .inputs
                .read(path)
                .map_err(|error| Fault::new(format!("cannot read {path}: {error}")))?;
            let text = String::from_utf8(bytes)
                .map_err(|_| Fault::new(format!("{path} is not UTF-8 text")))?;
            let line = text
                .strip_suffix("\r\n")
                .or(text.strip_suffix('\n'))
                .unwrap_or(&text);
            return Ok(line.trim_start_matches('\u{feff}').to_owned());
        }
        match reference.strip_prefix("origin:") {
            Some(rest) if !rest.starts_with('-') => Ok(origin_of(&variable(rest)?)),
            _ => variable(reference),
        }
    }
}

/// The scheme, host and port of a URL. As in most SDKs, an address without a scheme means https.
fn origin_of(url: &str) -> String {
    let url = url.trim();
    let (scheme, rest) = match url.split_once("://") {
        Some((scheme, rest)) if !scheme.contains(['/', '?', '#']) => (scheme, rest),
        _ => ("https", url.trim_start_matches("//")),
    };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    format!("{scheme}://{authority}")
}

/// The value of `NAME` or `NAME:-default`.
fn variable(reference: &str) -> Result<String, Fault> {
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Fault::new("this is not a variable's name").help(
            "write `${NAME}`, `${NAME:-default}` or `${file:PATH}`; `$${` is a literal `${`",
        ));
    }
    match (env::var(name), default) {
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(VarError::NotPresent), None) => Err(Fault::new(format!(
            "the environment variable {name} is not set"
        ))
        .help(format!("set it, or give a default: `${{{name}:-default}}`"))),
        (Err(VarError::NotUnicode(_)), _) => Err(Fault::new(format!(
            "the environment variable {name} is not UTF-8"
        ))),
    }
}

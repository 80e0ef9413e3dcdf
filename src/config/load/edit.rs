//! Writes a flag's value into a configuration's tree.

use super::diagnostic::Fault;
use super::node::{Node, Origin, Value};

/// Edits the tree on behalf of one flag, so that an error in what it wrote names that flag.
#[derive(Clone, Copy)]
pub struct Flag(pub &'static str);

impl Flag {
    fn node(self, value: Value) -> Node {
        Node::new(Origin::Flag(self.0), value)
    }

    pub fn text(self, text: &str) -> Node {
        self.node(Value::Text(text.to_owned()))
    }

    pub fn map(self) -> Node {
        self.node(Value::Map(Vec::new()))
    }

    /// The value under these nested keys, each of which is added if it is absent.
    pub fn find<'a>(self, mut node: &'a mut Node, keys: &[&str]) -> Result<&'a mut Node, Fault> {
        for key in keys {
            let entries = entries(node)?;
            let found = entries
                .iter()
                .position(|(name, _)| name.text() == Some(key));
            let index = found.unwrap_or(entries.len());
            if found.is_none() {
                entries.push((self.text(key), self.node(Value::Null(String::new()))));
            }
            node = &mut entries[index].1;
        }
        Ok(node)
    }

    pub fn set(self, node: &mut Node, keys: &[&str], text: &str) -> Result<(), Fault> {
        *self.find(node, keys)? = self.text(text);
        Ok(())
    }

    /// Replaces a list, unless there are no `texts`.
    pub fn set_list(self, node: &mut Node, keys: &[&str], texts: &[String]) -> Result<(), Fault> {
        if !texts.is_empty() {
            let items = texts.iter().map(|text| self.text(text)).collect();
            self.find(node, keys)?.value = Value::List(items);
        }
        Ok(())
    }

    /// Sets a section's key, even if the file turned that section off with `none`.
    pub fn set_in_section(self, section: &mut Node, key: &str, text: &str) -> Result<(), Fault> {
        if section.text().is_some() {
            section.value = Value::Map(Vec::new());
        }
        self.set(section, &[key], text)
    }

    pub fn push(self, node: &mut Node, keys: &[&str], item: Node) -> Result<(), Fault> {
        let list = self.find(node, keys)?;
        match &mut list.value {
            Value::List(items) => items.push(item),
            Value::Null(_) => list.value = Value::List(vec![item]),
            _ => list.value = Value::List(vec![list.clone(), item]),
        }
        Ok(())
    }
}

pub fn entries(node: &mut Node) -> Result<&mut Vec<(Node, Node)>, Fault> {
    if matches!(node.value, Value::Null(_)) {
        node.value = Value::Map(Vec::new());
    }
    match &mut node.value {
        Value::Map(entries) => Ok(entries),
        _ => Err(Fault::new("expected a map").at(node.origin)),
    }
}

pub fn has_key(node: &Node, key: &str) -> bool {
    node.get(key).is_some()
}

/// The items of a list. One value stands for a list of one.
pub fn items(node: &mut Node) -> &mut [Node] {
    if matches!(node.value, Value::Text(_) | Value::Map(_)) {
        return std::slice::from_mut(node);
    }
    match &mut node.value {
        Value::List(items) => items,
        _ => &mut [],
    }
}

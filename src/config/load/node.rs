//! A configuration as a tree of text.
//!
//! A scalar keeps its spelling (`1.10` stays `1.10`), and takes a type only when a field asks for one.

/// Where a value was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    /// In the file. Nodes are numbered in reading order.
    Node(u32),
    Flag(&'static str),
    Preset,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
    /// Whether `${...}` went into it, so that it must not be shown.
    pub expanded: bool,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// Nothing, `~` or `null`, with its spelling.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn new(origin: Origin, value: Value) -> Self {
        Self {
            origin,
            value,
            expanded: false,
        }
    }

    pub fn empty() -> Self {
        Self::new(Origin::Node(0), Value::Map(Vec::new()))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Null(text) => Some(text),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
        match &mut self.value {
            Value::List(items) => {
                for item in items {
                    item.set_origin(origin);
                }
            }
            Value::Map(entries) => {
                for (key, value) in entries {
                    key.origin = origin;
                    value.set_origin(origin);
                }
            }
            Value::Text(_) | Value::Null(_) => {}
        }
    }

    pub fn retain_keys(&mut self, keep: impl Fn(&str) -> bool) {
        if let Value::Map(entries) = &mut self.value {
            entries.retain(|(key, _)| keep(key.text().unwrap_or_default()));
        }
    }
}

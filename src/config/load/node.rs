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

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    /// The value under a map's key. An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        let (_, value) = entries.iter().find(|(own, _)| own.text() == Some(key))?;
        (!value.is_null()).then_some(value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Value::Map(entries) = &mut self.value else {
            return None;
        };
        let mut entries = entries.iter_mut();
        let (_, value) = entries.find(|(own, _)| own.text() == Some(key))?;
        (!value.is_null()).then_some(value)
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

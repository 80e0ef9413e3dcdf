//! The members that presets add to abide's own JSON errors, so that their services' clients show the cause.

use serde_json::Value;

use crate::config::file::values::{Entries, Tree};

#[derive(Debug, Clone, Default)]
pub struct ErrorMembers(Vec<(String, Tree)>);

impl ErrorMembers {
    pub(super) fn extend(&mut self, written: &Entries<Tree>) {
        for (name, template) in &written.0 {
            self.0.push((name.value.clone(), template.clone()));
        }
    }

    /// Adds each member that `error` does not have yet.
    pub fn add_to(&self, error: &mut Value, status: u16, message: &str) {
        for (name, template) in &self.0 {
            if error.get(name).is_none() {
                error[name] = fill(template, status, message);
            }
        }
    }
}

fn fill(template: &Tree, status: u16, message: &str) -> Value {
    let fill_inner = |inner| fill(inner, status, message);
    match template {
        Tree::Text(text) if text == "{{status}}" => status.into(),
        Tree::Text(text) => text.replace("{{message}}", message).into(),
        Tree::List(items) => items.iter().map(fill_inner).collect(),
        Tree::Map(members) => members
            .iter()
            .map(|(name, inner)| (name.clone(), fill_inner(inner)))
            .collect(),
    }
}

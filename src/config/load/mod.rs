//! Reads YAML into a tree that remembers where each value was written, and expands it.

pub mod de;
pub mod defaults;
pub mod diagnostic;
pub mod document;
mod edit;
pub mod expand;
pub mod flags;
pub mod found;
pub mod inputs;
pub mod node;
pub mod target;
mod yaml;

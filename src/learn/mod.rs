//! From an error to a rule. Like `policy`, it has no I/O and no clock.
//!
//! ```text
//! body (blanked by `redact`) -> fields -> tokens (words and values) -> description (message and regex)
//! description -> suggestion (a rule to paste) -> table (one row for each kind of error)
//! fingerprint -> recording (adds to a HAR)
//! har -> evidence (which errors cleared) -> rules -> preset (YAML)
//! ```

mod description;
pub mod evidence;
pub mod fingerprint;
pub mod har;
pub mod path;
pub mod preset;
pub mod recording;
mod render;
pub mod rules;
pub mod suggestion;
pub mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod vocabulary;

pub use self::description::{Description, MAX_BODY};

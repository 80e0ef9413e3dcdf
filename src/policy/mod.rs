//! What abide decides. No I/O, no clock, no randomness: time and chance are arguments, so the proxy,
//! `abide explain` and the property tests all run the same code.

pub mod backoff;
pub mod budget;
pub mod decision;
pub mod delay;
pub mod envelope;
pub mod host;
pub mod matcher;
pub mod pattern;
pub mod phrase;
pub mod readiness;
pub mod reason;
pub mod rule;
pub mod template;
pub mod view;

#[cfg(test)]
mod tests;

//! What abide decides. No I/O, no clock, no randomness: time and chance are arguments, so the proxy,
//! `abide explain` and the property tests all run the same code.

pub mod allowance;
pub mod backoff;
pub mod budget;
pub mod context;
pub mod delay;
pub mod envelope;
pub mod event_stream;
pub mod gate;
pub mod grpc;
pub mod host;
pub mod judge;
pub mod known_host;
pub mod matcher;
pub mod pacing;
pub mod path_kind;
pub mod patience;
pub mod pattern;
pub mod phrase;
pub mod readiness;
pub mod reason;
pub mod resume;
pub mod retry;
pub mod rule;
pub mod sign;
pub mod spacing;
pub mod template;
pub mod view;
pub mod write_order;

#[cfg(test)]
mod tests;

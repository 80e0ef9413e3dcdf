//! An HTTP sidecar that adds retries and readiness gating to any tool.
//!
//! abide is a program, and its interface is its command line. See the README.
//! `docs/ARCHITECTURE.md` is the map of the code.

mod body;
mod cli;
mod config;
mod destination;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod launch;
mod learn;
mod message;
mod policy;
mod proxy;
mod redact;
mod server;
#[cfg(test)]
mod simulation;
mod store;
mod sys;
mod telemetry;
mod upstream;
mod wire;

pub use cli::main;

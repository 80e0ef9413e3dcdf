//! The settings that abide runs on. Each file holds a section's compiled type, and the function that checks
//! what was written and fills in its defaults.

pub mod added;
mod auto;
pub mod confirm;
pub mod error_members;
pub mod listeners;
mod matchers;
pub mod plan;
pub mod preset_file;
pub mod preset_probes;
pub mod presets;
pub mod probe;
pub mod readiness;
pub mod route;
pub mod rules;
pub mod tls;
pub mod top;
pub mod tracing;
pub mod upstream;

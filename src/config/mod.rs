//! Turns what the user wrote into the settings that abide runs on.
//!
//! ```text
//! load/     bytes -> a tree of text -> `${...}` expanded -> flags and `defaults` applied
//! file/     the tree, typed: one struct for each section of the file
//! compile/  checked, with defaults filled in and presets folded in
//! ```
//!
//! `source` runs the three stages. Every value remembers where it was written, so an error at any stage
//! points at its line.

mod added;
mod address;
pub mod claims;
mod compile;
mod file;
mod lint;
mod load;
pub mod presets;
pub mod schema;
mod source;
mod url;

pub use self::added::{Added, AddedUpstream};
pub use self::address::{ListenAddress, SocketPath};
pub use self::compile::confirm::Confirm;
pub use self::compile::error_members::ErrorMembers;
pub use self::compile::listeners::{Listen, Purpose};
pub use self::compile::plan::Plan;
pub use self::compile::preset_file::{claims as preset_claims, is_file as is_preset_file};
pub use self::compile::preset_probes::PresetProbe;
pub use self::compile::probe::{HttpProbe, Probe};
pub use self::compile::route::{Route, Timeouts};
pub use self::compile::tls::{CRYPTO, Identity, ListenTls, Tls};
pub use self::compile::top::{Config, Limits, Log};
pub use self::compile::tracing::Tracing;
pub use self::compile::upstream::{Inspect, RetryBudget, Transport, Upstream};
pub use self::file::values::FOREVER;
pub use self::file::{LogFormat, LogLevel, LogRequests, Protocol};
pub use self::load::diagnostic::Diagnostic;
pub use self::load::document::from_utf16;
pub use self::load::flags::Flags;
pub use self::load::inputs::{Digests, Inputs};
pub use self::load::target::WaitTarget;
pub use self::source::{Source, load_admin, load_data_dir};
pub use self::url::BaseUrl;

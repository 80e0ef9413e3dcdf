//! The running process: its listeners, its workers, and its life cycle.
//!
//! The caller's runtime carries the probes, the admin listener and reloads. Traffic has threads of its own, so
//! that however busy they are, abide can still say how it is.

mod admin;
mod authorities;
mod catch_all;
mod error;
mod forward;
mod inbound;
mod install;
mod intercepted;
mod lending;
mod life_cycle;
mod listener;
mod opening;
mod port_forward;
mod reload;
mod reverse;
mod span_export;
mod state;
mod status;
mod tls;
mod workers;

pub use self::authorities::ScopedAuthority;
pub use self::error::StartError;
pub use self::life_cycle::Server;
pub use self::reload::Watcher;
pub use self::status::Status;

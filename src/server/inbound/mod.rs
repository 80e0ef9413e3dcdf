//! A client's connection: finding out what it speaks, reading its requests, and how it ends.

pub mod breakdown;
mod client;
mod client_auth;
mod handler;
mod http1;
mod http2;
mod protocol;
mod registry;
mod serve;
mod stalled_frames;
pub mod tunnel;
mod vet;

pub use self::client::Client;
pub use self::client_auth::SameIdentity;
pub use self::handler::{Handler, Reply, Replying, Takeover};
pub use self::protocol::{Protocol, accept_tls, sniff};
pub use self::registry::Registry;
pub use self::serve::{mirror, serve, speak};

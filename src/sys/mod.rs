//! Everything that names the operating system.

pub mod blocking;
pub mod closed_port;
pub mod descriptors;
pub mod files;
mod ignored_signals;
pub mod peer;
pub mod port_mark;
pub mod process;
pub mod service_manager;
pub mod signals;
pub mod socket;
pub mod socket_file;
pub mod stream;
pub mod temp;
pub mod usage;

//! What is known of the connection on which a request came.

use std::net::SocketAddr;

/// How the client reached abide.
#[derive(Debug, Default)]
pub struct Arrival {
    pub is_tls: bool,
    /// The listener's address. It is looked up only for a request that names no host.
    pub address: Option<Box<SocketAddr>>,
}

//! What is known of the connection on which a request came.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::upstream::{ClientPool, GoAhead};

/// How the client reached abide.
#[derive(Default)]
pub struct Arrival {
    pub is_tls: bool,
    /// The listener's address. It is looked up only for a request that names no host.
    pub address: Option<Box<SocketAddr>>,
    /// Whether the client does not know that abide is there, as under `run`. It is then shown the upstream as it is.
    pub mirrors: bool,
    /// Present if the client has upstream connections of its own.
    pub pool: Option<Arc<ClientPool>>,
    /// Present if a mirrored client is waiting to be asked for its body.
    pub go_ahead: Option<Box<GoAhead>>,
}

//! Why a configuration cannot be put into effect.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{owner} cannot listen on {address}: {}", explain(.error))]
    Listen {
        owner: String,
        address: SocketAddr,
        error: io::Error,
    },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AddrInUse => {
            "the address is already in use; stop what is on that port, or choose another".into()
        }
        ErrorKind::PermissionDenied => "permission denied; choose a port above 1023".into(),
        ErrorKind::AddrNotAvailable => {
            "this machine has no such address; try 127.0.0.1 or 0.0.0.0".into()
        }
        _ => error.to_string(),
    }
}

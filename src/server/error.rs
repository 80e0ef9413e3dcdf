//! Why a configuration cannot be put into effect.

use std::io::{self, ErrorKind};

use crate::config::ListenAddress;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{owner} cannot listen on {address}: {}", explain(.address, .error))]
    Listen {
        owner: String,
        address: ListenAddress,
        error: io::Error,
    },
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
    #[error("cannot set up the metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

fn explain(address: &ListenAddress, error: &io::Error) -> String {
    let is_file = address.tcp().is_none();
    match error.kind() {
        ErrorKind::AddrInUse if is_file => {
            "the path is already in use, by a live socket or by a file that is not abide's; \
             stop what listens there, or choose another"
                .into()
        }
        ErrorKind::NotFound if is_file => "its folder does not exist".into(),
        ErrorKind::PermissionDenied if is_file => "permission denied in its folder".into(),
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

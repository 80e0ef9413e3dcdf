//! Talking to one endpoint: connecting, pooling, and knowing whether a failed request may have run.

mod connector;
mod dial;
mod endpoint;
mod failure;
mod http1;
mod http2;
mod link;
mod pool;
pub mod proxy_env;
mod resolve;
mod response;
pub mod roots;
mod tls;
mod tls_failure;
mod upload_task;

pub use self::connector::HttpVersion;
pub use self::dial::{dial, dial_directly, refuses_connections};
pub use self::endpoint::{Endpoint, SendOptions};
pub use self::failure::{Failure, FailureKind};
pub use self::link::{Handshake, Link};
pub use self::response::{Response, Upgraded};

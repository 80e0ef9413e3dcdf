//! Talking to one endpoint: connecting, pooling, and knowing whether a failed request may have run.

mod client_pool;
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

pub use self::client_pool::ClientPool;
pub use self::connector::HttpVersion;
pub use self::dial::{dial, dial_directly, refuses_connections};
pub use self::endpoint::{Endpoint, Forwarding};
pub use self::failure::{Failure, FailureKind};
pub use self::link::{Handshake, Link};
pub use self::resolve::{addresses, is_known_loopback, resolves_to_loopback};
pub use self::response::{Breakdown, Response, Upgraded};
pub use self::upload_task::GoAhead;

//! What abide reports about itself. Whatever happens is published as an `Event`. The log, the metrics, the status page
//! and the summary are each a `Subscriber`, so they cannot disagree.

mod backlog;
mod errors;
mod event;
mod exchange;
mod har_entry;
pub mod history;
pub mod log;
mod log_format;
mod metrics;
mod missing;
mod recorder;
mod request_log;
mod tally;
mod text;
pub mod totals;
pub mod traces;
mod upstream_metrics;

pub use self::errors::Errors;
pub use self::event::{
    Ending, Event, Events, Got, Outcome, RequestEvent, RequestInfo, Subscriber, Wait,
};
pub use self::exchange::{Exchange, Role, body_start, credentials_sent};
pub use self::history::History;
pub use self::metrics::Metrics;
pub use self::recorder::Recorder;
pub use self::request_log::RequestLog;
pub use self::tally::Tally;
pub use self::text::{human, printable, shortened};
pub use self::totals::{HostKey, HostTotals, Totals};
pub use self::upstream_metrics::{UpstreamMetrics, endpoint_labels};

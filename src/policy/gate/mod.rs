//! Which requests are held, who is released next, and to which endpoint.
//!
//! A gate is in one of the four states of `readiness::State`, which follows from its endpoints' own. While it is ready,
//! requests pass. Otherwise they wait in one queue, oldest first, or are rejected if waiting cannot help. They also
//! queue at a ready gate, for `max_concurrent`, for `rate`, or while a backlog is released. No request passes while
//! another is queued, and each grant is given back exactly once.
//!
//! The owner changes the state, calls `advance`, and carries out the actions that it returns. It
//! calls `advance` again at `wake_at`.

mod balance;
mod denials;
mod endpoint;
mod give_up;
mod grant;
mod outlier;
mod ramp;
mod report;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use self::denials::ProbeResult;
pub use self::endpoint::{EndpointState, Evidence, Listing, Settings};
pub use self::grant::{Grant, Wish};
pub use self::state::{Action, Change, GateState, Rank, Ticket};
pub use self::status::GateStatus;

//! Which requests are held, and who is released next.
//!
//! The owner changes the state, calls `advance`, and carries out the actions that it returns. It
//! calls `advance` again at `wake_at`.

mod endpoint;
mod give_up;
mod ramp;
mod set_aside;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use self::endpoint::{EndpointState, Evidence, Settings};
pub use self::set_aside::ProbeResult;
pub use self::state::{Action, Change, GateState, Grant, Rank, Ticket};
pub use self::status::GateStatus;

//! Which requests are held, and who is released next.
//!
//! The owner changes the state, calls `advance`, and carries out the actions that it returns. It
//! calls `advance` again at `wake_at`.

mod endpoint;
mod ramp;
mod state;
mod status;

pub use self::endpoint::{EndpointState, Evidence, Settings};
pub use self::state::{Action, Change, GateState, Grant, Rank, Ticket};
pub use self::status::GateStatus;

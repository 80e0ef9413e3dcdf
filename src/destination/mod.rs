//! All that abide knows of one place to which it sends requests.
//!
//! An upstream with a `url` is one destination, and an upstream with `intercept` has one for each host. A destination
//! is shared by all workers and outlives a reload. Its decisions are made by the machines in `policy/`: this folder
//! adds the locks, timers and wakers that they need.

mod budget;
mod gate;
mod one;
mod pacing;
mod patience;
pub mod probe;
mod rules;
mod table;
mod write_queues;
mod writes;

pub use self::budget::Account;
pub use self::gate::{Gate, Permit};
pub use self::one::{Destination, SharedHost};
pub use self::pacing::{Line, Passage};
pub use self::rules::{Guess, HostRules};
pub use self::table::Destinations;
pub use self::write_queues::QueueSlot;
pub use self::writes::OpenWrite;
pub use crate::policy::gate::GateStatus;

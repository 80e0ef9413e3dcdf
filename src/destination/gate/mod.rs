//! Holds requests until the upstream is ready: the timers, probers and wakers around `policy::gate`.
//!
//! A gate learns from its probers, and from the requests that pass through it.

mod driver;
mod endpoints;
mod handle;
mod prober;
mod upkeep;

pub use self::handle::{Gate, Permit};

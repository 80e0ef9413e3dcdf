//! Holds requests until the upstream is ready: the timers, probers and wakers around `policy::gate`.
//!
//! A gate learns from its probers and from the requests that pass through it. It is shared by all
//! workers and outlives a reload.

mod budget;
mod driver;
mod handle;
mod hosts;
pub mod probe;
mod prober;

pub use self::handle::{Gate, Permit};
pub use self::hosts::HostGates;
pub use crate::policy::gate::GateStatus;

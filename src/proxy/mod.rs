//! One request's way from its head to its response, the same for every protocol and every listener.
//!
//! `stack` lists the layers in order, and each has a file in `layers/`. Cancellation is a drop: every
//! gauge, place in a queue and temporary file that a request holds is a guard.

mod answer;
mod arrival;
mod give_up;
pub mod headers;
mod layers;
mod outage;
mod problem;
mod reach;
mod recent_writes;
mod request;
mod rewrite;
mod service;
mod shared;
mod stack;
#[cfg(test)]
mod testing;
mod upstream;
mod wait;

pub use self::arrival::Arrival;
pub use self::problem::{Problem, reply};
pub use self::reach::Reaching;
pub use self::shared::Shared;
pub use self::stack::handle;
pub use self::upstream::{Target, Upstream};

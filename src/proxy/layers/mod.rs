//! The layers, one a file. Each `layer` function wraps an inner service in another.
//!
//! A layer that has nothing to do for a request returns the inner future as it is, and one that
//! rarely has work boxes that work. So a healthy request allocates nothing for them, and a waiting
//! one stays small.

pub mod attempt;
pub mod buffer;
pub mod capture;
pub mod confirm;
pub mod detach;
pub mod gate;
pub mod inspect;
pub mod observe;
pub mod order;
pub mod overtaken;
pub mod pace;
pub mod redirect;
pub mod respond;
pub mod resume;
pub mod retry;
pub mod save;
pub mod send;
#[cfg(test)]
mod tests;
pub mod trace;

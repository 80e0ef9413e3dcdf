//! Judging a response by what went before it.
//!
//! "Not found" reads the same for a mistyped name and for a thing that was created a moment ago and has yet to reach
//! every server. abide saw the creation, so it can tell them apart:
//!
//! ```text
//! POST /roles {"name": "app"}  -> 201   `change` finds that it made "app" and /roles/app; `memory` keeps their digests
//! GET  /roles/app              -> 404   `mention` finds "app" and /roles/app; both are recalled, so `after_write` holds
//! GET  /roles/apq              -> 404   nothing is recalled, so it does not
//! ```

mod after;
mod change;
mod fields;
mod memory;
mod mention;
mod names;
#[cfg(test)]
mod tests;

pub use self::after::{After, Earlier, Place, Recalled, Support};
pub use self::change::{Change, wants_request_body};
pub use self::fields::has_fields;
pub use self::memory::Memory;
pub use self::mention::Mentions;
pub use self::names::Digester;

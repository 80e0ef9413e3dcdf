//! What abide keeps in `data_dir`: saved writes and the local CA; and recordings. Everything here blocks.

mod authority;
mod format;
mod index;
pub mod recording;
mod survey;
mod writes;

pub use self::authority::{Authority, LOOPBACK_NAMES};
#[cfg(any(test, fuzzing))]
pub use self::format::read_head;
pub use self::format::{Damage, Head, endpoint_key, read};
pub use self::survey::{Survey, WriteSummary};
pub use self::writes::{SavedWrite, Store, new_id};

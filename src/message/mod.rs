//! The head of a request or a response, the same for every version of HTTP.

mod fields;
mod head;

pub use self::fields::Fields;
pub use self::head::{RequestHead, ResponseHead};

/// The most header lines in a request.
pub const MAX_FIELDS: usize = 500;
pub const MAX_REQUEST_HEAD: usize = 64 << 10;
/// As much as curl accepts.
pub const MAX_RESPONSE_HEAD: usize = 300 << 10;
pub const MAX_TARGET: usize = 60 << 10;

//! The request matcher and the response matcher.
//!
//! A match has three results, because a body may be unread or cut short: `Some(true)`, `Some(false)`, and
//! `None` for "the part of the body that would tell is not here". Only `Some(true)` ever fires a rule.
//!
//! Whatever must consider every field of a matcher takes it apart without `..`, so that a new field is a compile
//! error there.

mod common;
mod request;
mod response;

pub use self::request::RequestMatcher;
pub use self::response::ResponseMatcher;
pub use super::view::{Content, Opening, RequestView, ResponseView, Sample};

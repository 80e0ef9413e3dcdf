//! HTTP/1 heads and framing, without sockets.
//!
//! Requests are read strictly, because a request that two programs read differently can be used to smuggle
//! another past one of them. Responses are read as leniently as curl reads them, because a tool that works
//! with a sloppy server must go on working. Either way a message is written anew in plain form, so the
//! next hop cannot read it in a second way.

pub mod chunked;
pub mod encode;
pub mod framing;
mod lenient;
pub mod parse;

//! HTTP/1 heads and framing, without sockets.
//!
//! This module knows only the plainly ordinary ways to frame a body. For any other it answers
//! `Framing::Unusual`, and hyper decides where the message ends.

pub mod chunked;
pub mod encode;
pub mod framing;
pub mod parse;

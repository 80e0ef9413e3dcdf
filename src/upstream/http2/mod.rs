//! HTTP/2 towards an upstream. It uses h2 directly, since hyper can neither reset an upload that has
//! been refused nor ping only while a request waits.

mod connection;
mod stream;

pub use self::connection::{Http2, WIDE_WINDOW, Window};
pub use self::stream::{Http2Error, Stream};

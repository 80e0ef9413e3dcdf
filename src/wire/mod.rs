//! A connection to a peer, on either side of abide, and HTTP/1 bodies read from it and written to it.

mod connection;
pub mod http1;
mod hyper_reader;
mod incoming;
mod reader;
mod socket;
mod writer;

pub use self::connection::{BodyState, Connection};
pub use self::incoming::{HeadError, HeadReader, request_body, response_body, response_framing};
pub use self::reader::{BodyReader, FramingError};
pub use self::socket::Socket;
pub use self::writer::{Encoding, WriteError, write_at_once, write_message};

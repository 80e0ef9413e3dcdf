//! A connection to a peer, on either side of abide, and HTTP/1 messages read from it and written to it.

mod connection;
pub mod http1;
mod incoming;
mod reader;
mod socket;
mod tls_records;
mod writer;

pub use self::connection::{BodyState, Connection};
pub use self::http1::framing::FramingError;
pub use self::incoming::{HeadError, HeadReader, Incoming, take_request, take_response};
pub use self::reader::BodyReader;
pub use self::socket::Socket;
pub use self::writer::{Encoding, WriteError, join_batch, write_at_once, write_message};

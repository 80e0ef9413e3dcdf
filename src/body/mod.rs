//! Bodies: kept in memory or on disk, sent again, and read for rules.

mod decode;
mod error;
mod idle;
mod live;
mod payload;
mod prefix;
mod quota;
mod recording;
mod spool;
mod spooler;
mod upload;

pub use self::decode::decode;
pub use self::error::BodyError;

pub use self::payload::Payload;
pub use self::prefix::{Prefix, search};
pub use self::quota::{Claim, Quota, Resource};
pub use self::spool::Spool;
pub use self::upload::{Replay, Upload, UploadError};

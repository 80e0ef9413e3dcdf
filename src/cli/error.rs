//! How a command fails, and the exit code that follows.

use crate::config::Diagnostic;
use crate::server::StartError;

#[derive(Debug)]
pub enum Error {
    /// The configuration is wrong. Exit code 2.
    Config(Diagnostic),
    /// The command line or an input is wrong. Exit code 2.
    Usage(String),
    /// The command could not do its work. Exit code 1.
    Failed(String),
    /// Exit with this code, and print nothing more.
    Exit(u8),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Config(diagnostic)
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

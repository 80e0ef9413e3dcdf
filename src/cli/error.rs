//! How a command fails, and the exit code that follows.

use std::io::{self, ErrorKind};

use crate::config::Diagnostic;
use crate::server::StartError;
use crate::sys::signals::Signal;

#[derive(Debug)]
pub enum Error {
    /// The configuration is wrong. Exit code 2.
    Config(Diagnostic),
    /// The command line or an input is wrong. Exit code 2.
    Usage(String),
    /// The command could not do its work. Exit code 1.
    Failed(String),
    /// The user's command could not be started. This is the exit code, and the reason.
    CannotRun(u8, String),
    /// Exit with this code, and print nothing more.
    Exit(u8),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Config(_) | Self::Usage(_) => 2,
            Self::Failed(_) => 1,
            Self::CannotRun(code, _) | Self::Exit(code) => *code,
        }
    }

    pub fn of_signal(signal: Signal) -> Self {
        Self::Exit(128 + signal.as_raw() as u8)
    }

    /// The exit codes are those of a shell.
    pub fn cannot_run(program: &str, error: &io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound {
            Self::CannotRun(127, format!("{program}: command not found"))
        } else {
            Self::CannotRun(126, format!("cannot run {program}: {error}"))
        }
    }
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Config(diagnostic)
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        match &error {
            StartError::Listen { error: cause, .. } if cause.kind() == ErrorKind::NotFound => {
                Self::Usage(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

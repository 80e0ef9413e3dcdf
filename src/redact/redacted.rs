//! Text that is fit to be shown.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// What stands in for a secret.
pub const BLANK: &str = "[redacted]";

/// Text whose secrets have been blanked. It is deserialized only from what abide itself has written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redacted(pub(super) Box<str>);

impl Deref for Redacted {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Redacted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

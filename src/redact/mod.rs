//! The one idea of what a secret is. All that abide shows or stores of a request passes through here.
//!
//! A secret is known in four ways:
//!
//! - by its name, as a header, parameter or field called `token` is (`names`);
//! - by its look and its place, as the key in `/hooks/KEY` or the password in a URL is (`paths`, `embedded`);
//! - because the request sent it as a credential, and a response repeats it (`credentials`);
//! - because abide's own environment holds it (`variables`).
//!
//! What has been blanked is a `Redacted`, which only this module can make. Subscribers are given a `GuardedHead` in
//! place of a request's head, and a copy of a request is `Sealed`, so they cannot show a raw path or header by accident.

mod blank;
mod credentials;
mod embedded;
mod names;
mod paths;
mod redacted;
mod request;
pub mod scan;
#[cfg(test)]
mod tests;
mod variables;

pub use self::credentials::{Credentials, MAX_REQUEST_BODY};
use self::embedded::Assignment;
pub use self::names::{is_credential, pairs};
pub use self::redacted::{BLANK, Redacted};
pub use self::request::{GuardedHead, Sealed, caller, is_secret_header, signer};
pub use self::variables::secrets_in_variable;

/// A path that belongs to no request, such as a base path, without its keys.
pub fn path(path: &str) -> Redacted {
    Credentials::default().blank_path(path)
}

/// Any text that belongs to no request, without the secrets in its URLs and assignments.
pub fn text(text: &str) -> Redacted {
    let mut credentials = Credentials::default();
    credentials.add_handed_out(text.as_bytes());
    credentials.blank_text(text)
}

/// A line of a configuration file with its secrets as `*`s, so that every column stays where it was.
pub fn mask(line: &str) -> String {
    let mut found = Credentials::default();
    for word in line.split([' ', '\'', '"', '[']) {
        found.add_urls(word.as_bytes());
    }
    for Assignment { name, value, .. } in embedded::assignments(line.as_bytes()) {
        let token = value.rsplit(|byte| *byte == b' ').next().unwrap_or(value);
        if token.len() >= 6 && names::is_secret_field(name, token) {
            found.add_authorization(value);
        }
    }
    // An expansion only names its secret.
    let secrets = found.texts().filter(|secret| !secret.starts_with('$'));
    secrets.fold(line.to_owned(), |line, secret| {
        line.replace(secret, &"*".repeat(secret.chars().count()))
    })
}

//! The secrets in environment variables.

use std::sync::LazyLock;

use base64::prelude::*;

use super::credentials::Credentials;
use super::names::{is_secret_field, looks_generated};

/// The secrets in abide's own environment. The command of a `run` has the same one, and may send any of them in a
/// place where nothing else marks it as a secret. Plain words are left out, or `PGPASSWORD=postgres` would blank that
/// word in every error.
pub(super) static IN_ENVIRONMENT: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variables = std::env::vars_os();
    let mut secrets: Vec<String> = variables
        .flat_map(|(name, value)| {
            secrets_in_variable(&name.to_string_lossy(), &value.to_string_lossy())
        })
        .collect();
    let is_plain = |secret: &str| {
        secret.len() < 20 && !secret.contains(|c: char| c.is_numeric() || c.is_uppercase())
    };
    secrets.retain(|secret| secret.len() >= 8 && !is_plain(secret));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
});

/// Each piece of a variable's value that must not be shown, in each spelling that it is known to take.
pub fn secrets_in_variable(name: &str, value: &str) -> Vec<String> {
    let mut found = Credentials::default();
    // The last word decides: `VAULT_TOKEN` holds a secret, and `VAULT_TOKEN_FILE` or `PWD` says where something is.
    let last_word = name.rsplit('_').next().unwrap_or(name);
    if !value.starts_with('/') && is_secret_field(last_word.as_bytes(), value.as_bytes())
        || name.to_uppercase().ends_with("API_KEY")
    {
        found.add(value.as_bytes());
    }
    found.add_embedded(value.as_bytes());
    if let Some((_, address)) = value.split_once("://") {
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        // A proxy or a server that repeats the login has it as Basic authentication spells it.
        if let Some((login, _)) = authority.rsplit_once('@') {
            let login: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
            found.add(BASE64_STANDARD_NO_PAD.encode(login).as_bytes());
        }
        // A service's address has no ids, so here it takes less to be a key than in a request's path.
        let segments = path.split(['/', '?', ',', ' ']).map(str::as_bytes);
        for key in segments.filter(|segment| segment.len() >= 10 && looks_generated(segment)) {
            found.add(key);
        }
    }
    found.texts().map(str::to_owned).collect()
}

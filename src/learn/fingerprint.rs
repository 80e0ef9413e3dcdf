//! How the same request is known again, without keeping its query, its body or its credentials.

use std::io;

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::redact::{is_credential, pairs, signer};

/// Headers that say which operation a request to a shared path is.
pub const OPERATION_HEADERS: [&str; 2] = ["x-amz-target", "soapaction"];
/// Headers that make a request another one.
const DECISIVE_HEADERS: [&str; 4] = ["if-match", "if-none-match", "if-unmodified-since", "range"];

/// Keyed digests. Each is absent if there was nothing to digest.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Tells one key from another. Digests under different keys are never equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Of the query, the body, and the headers that choose an operation or set a condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Apart from the rest, since a token is often renewed between two tries of one request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
}

pub struct Key(hmac::Key);

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// The headers' names are in lower case. `body` may be any pieces that stand for the body.
    pub fn fingerprint<'a>(
        &self,
        query: &'a [u8],
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
        body: &[&'a [u8]],
    ) -> Fingerprint {
        let mut request: Vec<(&[u8], &[u8])> = Vec::new();
        let mut credentials = Vec::new();
        for (name, value) in pairs(query) {
            if is_signing_parameter(name) {
                continue;
            }
            request.push((name, value));
        }
        for (name, value) in headers {
            if OPERATION_HEADERS.contains(&name) || DECISIVE_HEADERS.contains(&name) {
                request.push((name.as_bytes(), value));
            } else if is_credential(name) {
                credentials.push((name.as_bytes(), signer(value)));
            }
        }
        request.sort_unstable();
        credentials.sort_unstable();
        let pieces = body.iter().filter(|piece| !piece.is_empty());
        request.extend(pieces.map(|piece| (&b""[..], *piece)));
        Fingerprint {
            key: self.digest(&[(b"key", b"")]),
            request: self.digest(&request),
            credentials: self.digest(&credentials),
        }
    }

    fn digest(&self, pairs: &[(&[u8], &[u8])]) -> Option<String> {
        if pairs.is_empty() {
            return None;
        }
        let mut context = hmac::Context::with_key(&self.0);
        for piece in pairs.iter().flat_map(|(name, value)| [name, value]) {
            context.update(&(piece.len() as u64).to_be_bytes());
            context.update(piece);
        }
        Some(URL_SAFE_NO_PAD.encode(&context.sign().as_ref()[..12]))
    }
}

/// Stands for a body that is too large to hold.
#[derive(Default)]
pub struct BodyDigest(Option<digest::Context>);

impl BodyDigest {
    /// Empty if the body is.
    pub fn finish(self) -> Vec<u8> {
        self.0
            .map(|context| context.finish().as_ref().to_vec())
            .unwrap_or_default()
    }
}

impl io::Write for BodyDigest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = || digest::Context::new(&digest::SHA256);
        self.0.get_or_insert_with(start).update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A part of a signed URL that is new at each try.
fn is_signing_parameter(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name
        .strip_prefix(b"x-amz-")
        .or(name.strip_prefix(b"x-goog-"));
    matches!(
        name,
        Some(b"signature" | b"date" | b"credential" | b"security-token")
    )
}

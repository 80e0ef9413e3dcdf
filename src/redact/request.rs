//! What the rest of abide may know of a request's head.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;

use super::credentials::Credentials;
use super::names::{has_any, is_credential, is_credential_bytes, is_key_by_its_look, pairs};
use super::paths;
use super::redacted::Redacted;
use super::scan::fields;
use crate::message::RequestHead;

/// A head as those who report on it see it. It gives out nothing that can hold a secret.
#[derive(Clone, Copy)]
pub struct GuardedHead<'a> {
    pub method: &'a Method,
    head: &'a RequestHead,
}

impl<'a> From<&'a RequestHead> for GuardedHead<'a> {
    fn from(head: &'a RequestHead) -> Self {
        Self {
            method: &head.method,
            head,
        }
    }
}

impl GuardedHead<'_> {
    /// Without its keys, or any credential that the request also has elsewhere.
    pub fn path(&self) -> Redacted {
        Credentials::of(self.head).blank_path(self.head.uri.path())
    }

    /// Equal for requests to the same path, also where blanking makes two paths look alike.
    pub fn resource(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.head.uri.path().hash(&mut hasher);
        hasher.finish()
    }

    /// Equal for a request and a tool's own retry of it, which may be stamped and signed anew.
    pub fn call(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let headers = ["content-length", "x-amz-target"].map(|name| self.head.fields.get(name));
        (self.method, self.head.uri.path(), headers).hash(&mut hasher);
        for parameter in self.query().filter(|(name, _)| !is_volatile(name)) {
            parameter.hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Whether it asks the server to say nothing until there is news, as a watch or a long poll does.
    pub fn asks_to_wait(&self) -> bool {
        self.query().any(|(name, value)| {
            matches!(name, b"watch" | b"follow" | b"wait") && !matches!(value, b"false" | b"0")
        })
    }

    fn query(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        pairs(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    /// Asks a question about the path as it was sent.
    pub fn path_satisfies(&self, test: impl FnOnce(&str) -> bool) -> bool {
        test(self.head.uri.path())
    }
}

/// Whether a query parameter of this name changes from one try of a call to the next.
fn is_volatile(name: &[u8]) -> bool {
    const PARTS: &str =
        "signature timestamp nonce expires xamzdate xgoogdate cachebust requestid attempt";
    let simple = fields::simplify(name);
    name == b"_" || matches!(&*simple, "t" | "ts" | "sig" | "se" | "st") || has_any(&simple, PARTS)
}

/// Whether a header is blanked wherever it is repeated, and left out of a saved write.
pub fn is_secret_header(name: &str, value: &[u8]) -> bool {
    let mut embedded = Credentials::default();
    embedded.add_embedded(value);
    is_credential(name) || is_key_by_its_look(name, value) || !embedded.secrets.is_empty()
}

/// The parts of a request that say whose it is, and that are the same in each of that caller's requests.
pub fn caller(head: &RequestHead) -> impl Iterator<Item = &[u8]> {
    const PER_REQUEST: &str = "sig otp csrf xsrf nonce websocket partition page next continuation clienttoken \
        requesttoken sync time";
    let query = pairs(head.uri.query().unwrap_or_default().as_bytes());
    let named = head.fields.iter().chain(query).filter(|(name, _)| {
        let is_object = *name == b"Key";
        is_credential_bytes(name) && !is_object && !has_any(&fields::simplify(name), PER_REQUEST)
    });
    let in_path = paths::keys(head.uri.path()).filter(|key| key.is_announced);
    let in_path = in_path.map(|key| head.uri.path()[key.range].as_bytes());
    named.map(|(_, value)| signer(value)).chain(in_path)
}

/// Of a signed `Authorization`, what comes before the signature: `AWS4-HMAC-SHA256 Credential=KEY`,
/// `SharedKey ACCOUNT` or `Digest username="USER"`.
pub fn signer(value: &[u8]) -> &[u8] {
    let end = match value.split(|byte| *byte == b' ').next() {
        Some(b"AWS4-HMAC-SHA256") => memchr::memchr(b'/', value),
        Some(b"AWS" | b"SharedKey" | b"SharedKeyLite") => memchr::memchr(b':', value),
        _ => memchr::memchr(b',', value),
    };
    &value[..end.unwrap_or(value.len())]
}

/// Something that holds secrets. Whoever needs it says `expose`, which is easy to search for.
pub struct Sealed<T>(T);

impl<T> Sealed<T> {
    pub fn new(secret: T) -> Self {
        Self(secret)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

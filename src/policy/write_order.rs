//! Keeps the resend of a write from undoing a later write.
//!
//! A client sends "PUT old", which fails and waits for its retry. Meanwhile "PUT new" succeeds. The retry would leave
//! the resource old, with both clients told of success. So a write is not resent once a later one to the same resource
//! has been sent.
//!
//! A resource is in the table only while a write to it is under way, so the table is no larger than the open requests.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;

use crate::message::RequestHead;

/// A write's resource, and its place among the writes.
#[derive(Debug, Clone, Copy)]
pub struct WriteId {
    resource: u64,
    serial: u64,
}

#[derive(Debug, Default)]
pub struct WriteOrder {
    serial: u64,
    resources: BTreeMap<u64, Writes>,
}

#[derive(Debug, Default)]
struct Writes {
    under_way: u32,
    /// The serial of the latest write to have been sent.
    latest_sent: u64,
}

impl WriteOrder {
    pub fn begin(&mut self, resource: u64) -> WriteId {
        self.resources.entry(resource).or_default().under_way += 1;
        self.serial += 1;
        WriteId {
            resource,
            serial: self.serial,
        }
    }

    /// Notes that the write is being sent, or returns false if it must not be. A first send always may: writes that
    /// overlap have no order, with abide or without.
    pub fn may_send(&mut self, write: WriteId, is_resend: bool) -> bool {
        let writes = self.resources.entry(write.resource).or_default();
        writes.latest_sent = writes.latest_sent.max(write.serial);
        !is_resend || writes.latest_sent == write.serial
    }

    /// Notes that a POST is being sent. It may create what an earlier DELETE would remove if that were resent.
    pub fn post(&mut self, resource: u64) {
        if let Some(writes) = self.resources.get_mut(&resource) {
            self.serial += 1;
            writes.latest_sent = self.serial;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    pub fn end(&mut self, write: WriteId) {
        if let Some(writes) = self.resources.get_mut(&write.resource) {
            writes.under_way -= 1;
            if writes.under_way == 0 {
                self.resources.remove(&write.resource);
            }
        }
    }
}

/// Whether the method changes the resource at its path. A POST usually adds to a collection or calls a procedure, and
/// many that have nothing to do with each other share one path.
pub fn replaces_resource(method: &Method) -> bool {
    matches!(*method, Method::PUT | Method::PATCH | Method::DELETE)
}

/// A digest of what a write changes: its path, and whatever selects one part or one item there. The parts of an upload
/// share a path and are sent side by side. The rest of a query, such as a signature, does not make another resource.
pub fn resource(head: &RequestHead) -> u64 {
    const SELECTORS: [&str; 9] = [
        "partnumber",
        "uploadid",
        "upload_id",
        "blockid",
        "comp",
        "position",
        "versionid",
        "name",
        "key",
    ];
    // In S3's API a name without a value is a subresource, as in `?tagging`. Elsewhere it is a flag, as in `?refresh`.
    let is_s3 =
        || head.fields.contains("x-amz-date") || head.fields.contains("x-amz-content-sha256");
    let mut hasher = DefaultHasher::new();
    head.uri.path().hash(&mut hasher);
    for pair in head.uri.query().unwrap_or_default().split('&') {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let is_selector =
            || name == "id" || SELECTORS.iter().any(|own| own.eq_ignore_ascii_case(name));
        if !name.is_empty() && (is_selector() || (value.is_empty() && is_s3())) {
            (name, value).hash(&mut hasher);
        }
    }
    for name in ["content-range", "x-ms-range"] {
        head.fields.get(name).hash(&mut hasher);
    }
    hasher.finish()
}

//! A copy of a request and its response, which can be read after the request has ended.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;

use crate::body::{self, Spool};
use crate::config::{self, BaseUrl};
use crate::learn::MAX_BODY;
use crate::message::{RequestHead, ResponseHead};
use crate::policy::matcher::Sample;
use crate::redact::{Credentials, MAX_REQUEST_BODY, Sealed};

/// What a request body on disk counts for in a queue. It costs no memory, but it keeps a file open.
const OPEN_FILE_SIZE: usize = 512 << 10;

/// Of its request and its response, only what `credentials` has blanked may be shown.
pub struct Exchange {
    pub role: Role,
    pub config: Arc<config::Upstream>,
    /// Of the endpoint that answered.
    pub url: BaseUrl,
    pub started: SystemTime,
    pub took: Duration,
    /// As the client sent it.
    pub request: Sealed<RequestHead>,
    pub idempotent: bool,
    /// The request's body. Of one that was streamed or too large, this is the start at most.
    pub sent: Spool,
    pub is_sent_whole: bool,
    pub response: ResponseHead,
    /// The start of an error's body, as it came.
    pub body: Vec<u8>,
    pub is_whole: bool,
    pub rule: Option<Arc<str>>,
    /// Filled in when the error has been read. In a flood of like errors, only some are.
    pub quote: Arc<OnceLock<Arc<Quote>>>,
    /// Present for a 404 under `run`, and set if the tool goes on to create the thing.
    pub created: Option<Arc<AtomicBool>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// An error that the client was not given.
    Retried,
    Error,
    Success,
}

/// What an upstream said, fit to be shown.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Quote {
    pub words: String,
    /// The part of the rule that matched them.
    pub pattern: Option<String>,
}

impl Exchange {
    /// What it counts for in a queue, in bytes.
    pub fn size(&self) -> usize {
        let sent = self.sent.in_memory().map_or(OPEN_FILE_SIZE, Bytes::len);
        let heads = self.request.expose().size() + self.response.fields.size();
        size_of::<Self>() + heads + sent + self.body.len()
    }

    /// The decoded start of the error's body. Blocks.
    pub fn sample(&self) -> Sample {
        let raw = Bytes::copy_from_slice(&self.body);
        body::decode(&self.response.fields, raw, self.is_whole, MAX_BODY as u64)
    }

    /// The decoded start of the request's body. Blocks.
    pub fn sent_start(&self) -> Sample {
        // Of a success only the path and a few headers are shown, so a large upload is not read again for it.
        let most = if self.role == Role::Success {
            MAX_BODY
        } else {
            MAX_REQUEST_BODY
        };
        body_start(self.request.expose(), &self.sent, most)
    }

    /// All that the upstream was sent as a credential, by the client or by abide. Blocks.
    pub fn credentials(&self) -> Credentials {
        let mut credentials = credentials_sent(&self.config, &self.url, self.request.expose());
        let sent = self.sent_start();
        credentials.add_body(&sent.bytes);
        credentials.is_partial |=
            !(sent.complete && self.is_sent_whole) && self.role != Role::Success;
        credentials
    }
}

/// The credentials in a request's head, and those that abide adds on its way to `url`.
pub fn credentials_sent(
    config: &config::Upstream,
    url: &BaseUrl,
    head: &RequestHead,
) -> Credentials {
    let mut credentials = Credentials::of(head);
    // Whatever its name, a header that the configuration sets may be a key.
    for (name, value) in &config.transport.set_headers {
        let is_plain = ["accept", "content-type", "host", "user-agent"].contains(&name.as_str());
        if !is_plain {
            credentials.add_authorization(value.as_bytes());
        }
        credentials.add_header(name.as_str(), value.as_bytes());
    }
    if let Some(value) = &url.basic_auth {
        credentials.add_authorization(value.as_bytes());
    }
    credentials.add_path(&url.path);
    if url.secret_path {
        credentials.add(url.path.trim_matches('/').as_bytes());
    }
    credentials
}

/// Up to `most` decoded bytes of a request's body. Blocks.
pub fn body_start(head: &RequestHead, body: &Spool, most: usize) -> Sample {
    let mut raw = Vec::new();
    let is_whole = body.copy_to(&mut raw, most as u64).is_ok() && raw.len() as u64 == body.len();
    body::decode(&head.fields, raw.into(), is_whole, most as u64)
}

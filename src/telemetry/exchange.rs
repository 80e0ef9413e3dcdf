//! A copy of a request and its response, which can be read after the request has ended.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;

use crate::body::{self, Spool};
use crate::config::{self, BaseUrl};
use crate::learn::MAX_BODY;
use crate::message::{RequestHead, ResponseHead};
use crate::policy::matcher::Sample;
use crate::redact::{Credentials, MAX_REQUEST_BODY};

/// What a request body on disk counts for in a queue. It costs no memory, but it keeps a file open.
const OPEN_FILE_SIZE: usize = 512 << 10;

/// It holds credentials, so only what has been through `credentials` may be shown.
pub struct Exchange {
    pub role: Role,
    pub config: Arc<config::Upstream>,
    /// Of the endpoint that answered.
    pub url: BaseUrl,
    pub started: SystemTime,
    pub took: Duration,
    /// As the client sent it.
    pub request: RequestHead,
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
        let heads = self.request.size() + self.response.fields.size();
        size_of::<Self>() + heads + sent + self.body.len()
    }

    /// The decoded start of the error's body. Blocks.
    pub fn sample(&self) -> Sample {
        let raw = Bytes::copy_from_slice(&self.body);
        body::decode(&self.response.fields, raw, self.is_whole, MAX_BODY as u64)
    }

    /// The decoded start of the request's body. Blocks.
    pub fn sent_start(&self) -> Bytes {
        let most = MAX_REQUEST_BODY as u64;
        let mut raw = Vec::new();
        _ = self.sent.copy_to(&mut raw, most);
        body::decode(&self.request.fields, raw.into(), false, most).bytes
    }

    /// All that the upstream was sent as a credential, by the client or by abide. Blocks.
    pub fn credentials(&self) -> Credentials {
        let mut credentials = Credentials::of(&self.request);
        credentials.add_body(&self.sent_start());
        // Whatever its name, a header that the configuration sets may be a key.
        for (name, value) in &self.config.transport.set_headers {
            let is_plain =
                ["accept", "content-type", "host", "user-agent"].contains(&name.as_str());
            if !is_plain {
                credentials.add_authorization(value.as_bytes());
            }
            credentials.add_header(name.as_str(), value.as_bytes());
        }
        if let Some(value) = &self.url.basic_auth {
            credentials.add_authorization(value.as_bytes());
        }
        if self.url.secret_path {
            credentials.add(self.url.path.trim_matches('/').as_bytes());
        }
        credentials
    }
}

//! Whether a download that breaks off can go on, and whether a second response is more of the same.
//!
//! One wrong byte is worse than a failed download, so every doubt ends in a refusal.

mod trail;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{StatusCode, Version};

pub use self::trail::{Checksum, Trail};
use crate::message::{Fields, ResponseHead};

/// A `Last-Modified` is strong if the response is dated at least this much later (RFC 9110, 8.8.2.2).
const STRONG_DATE: Duration = Duration::from_secs(1);

/// Each of these names a version of the whole, in a 206 too. Two responses that both have one must agree on it.
const VERSION_FIELDS: [&str; 10] = [
    "etag",
    "last-modified",
    "repr-digest",
    "digest",
    "docker-content-digest",
    "x-amz-version-id",
    "x-checksum-sha256",
    "x-goog-generation",
    "x-goog-hash",
    "x-ms-version-id",
];

/// What a response says of the bytes in its body.
#[derive(Debug, Clone)]
pub struct Representation {
    /// The name of the field that `If-Range` quotes: a strong `ETag`, or else a strong `Last-Modified`.
    validator: &'static str,
    /// Those of `VERSION_FIELDS` that the first response had.
    versions: Fields,
    /// The CRC-32 of the body, which S3 gives to a client that asks for checksums.
    crc: Option<u32>,
    extent: Extent,
}

/// Which bytes a body holds.
#[derive(Debug, Clone)]
struct Extent {
    content_encoding: Vec<u8>,
    /// Where in the whole the body starts.
    start: u64,
    /// Where it ends, one past its last byte.
    end: Option<u64>,
    /// The size of the whole.
    total: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the upstream answered {}", .0.as_u16())]
    Status(StatusCode),
    #[error("it has changed upstream")]
    Changed,
    #[error("it came back in another encoding")]
    Encoding,
    #[error("the upstream sent another range than was asked for")]
    Range,
    #[error("the upstream sent too little of the range")]
    Short,
}

impl Extent {
    fn of(head: &ResponseHead) -> Option<Self> {
        let length = head.fields.content_length();
        let (start, end, total) = match head.status {
            StatusCode::OK => (0, length, length),
            StatusCode::PARTIAL_CONTENT => {
                let (start, end, total) = content_range(&head.fields)?;
                // A server that compresses the range, and not the whole, gives itself away here.
                if length.is_some_and(|length| length != end - start) {
                    return None;
                }
                (start, Some(end), total)
            }
            _ => return None,
        };
        let codings = head.fields.items("content-encoding");
        let codings: Vec<&[u8]> = codings
            .filter(|name| !name.eq_ignore_ascii_case(b"identity"))
            .collect();
        Some(Self {
            content_encoding: codings.join(&b',').to_ascii_lowercase(),
            start,
            end,
            total,
        })
    }
}

impl Representation {
    /// `None` unless the response claims to be one version of the resource and no other.
    pub fn of(head: &ResponseHead) -> Option<Self> {
        let fields = &head.fields;
        let (validator, extent) = (strong_validator(fields)?, Extent::of(head)?);
        let is_part = head.status == StatusCode::PARTIAL_CONTENT;
        // The server may have compressed the range, and then Content-Range does not count the body's bytes.
        if is_part && !extent.content_encoding.is_empty() && fields.content_length().is_none() {
            return None;
        }
        let mut versions = Fields::with_capacity(0, 0);
        for name in VERSION_FIELDS {
            for value in fields.get_all(name) {
                versions.push(name.as_bytes(), value);
            }
        }
        // The checksum of an object in several parts ends in `-N`, and so is not decoded.
        let crc = fields.get("x-amz-checksum-crc32").filter(|_| !is_part);
        let crc = crc.and_then(|crc| BASE64_STANDARD.decode(crc).ok()?.try_into().ok());
        Some(Self {
            validator,
            versions,
            crc: crc.map(u32::from_be_bytes),
            extent,
        })
    }

    /// The length of the body, if a head has given it.
    pub fn length(&self) -> Option<u64> {
        Some(self.extent.end? - self.extent.start)
    }

    /// Whether the server's own checksum shows that this whole body is not the one that it began to send.
    pub fn contradicts(&self, whole: Checksum) -> bool {
        self.crc.is_some_and(|crc| crc != whole.crc)
    }

    /// The fields that ask for the body from `offset` on, in this version only.
    pub fn range_request(&self, offset: u64) -> Fields {
        let first = self.extent.start + offset;
        let range = match self.extent.end {
            Some(end) if Some(end) != self.extent.total => format!("bytes={first}-{}", end - 1),
            _ => format!("bytes={first}-"),
        };
        let mut fields = Fields::default();
        fields.append("range", range);
        fields.append(
            "if-range",
            self.versions.get(self.validator).unwrap_or_default(),
        );
        fields
    }

    /// Checks that `head` begins the rest of this body, of which `offset` bytes have been passed on.
    /// Returns how many of its bytes come before that point. It may tell where an unsized body ends.
    pub fn continue_with(&mut self, head: &ResponseHead, offset: u64) -> Result<u64, Mismatch> {
        if !matches!(head.status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Err(Mismatch::Status(head.status));
        }
        if !self.is_same_version(head) {
            return Err(Mismatch::Changed);
        }
        let (own, other) = (&mut self.extent, Extent::of(head).ok_or(Mismatch::Range)?);
        if other.content_encoding != own.content_encoding {
            return Err(Mismatch::Encoding);
        }
        if own.total.is_some() && other.total.is_some() && own.total != other.total {
            return Err(Mismatch::Changed);
        }
        let position = own.start + offset;
        // With no length known, only a whole response that marks its own end can show that nothing is missing.
        let marks_end =
            head.version == Version::HTTP_2 || head.fields.lists("transfer-encoding", "chunked");
        let has_unknown_end =
            own.end.or(other.total).is_none() && !(head.status == StatusCode::OK && marks_end);
        if other.start > position || has_unknown_end {
            return Err(Mismatch::Range);
        }
        if other.total.is_some_and(|total| total < position) {
            return Err(Mismatch::Changed);
        }
        if other.end.is_some_and(|end| end < position) {
            return Err(Mismatch::Short);
        }
        own.end = own.end.or(other.total);
        Ok(position - other.start)
    }

    fn is_same_version(&self, head: &ResponseHead) -> bool {
        let differs = |name: &str| {
            self.versions.contains(name)
                && head.fields.contains(name)
                && !self.versions.get_all(name).eq(head.fields.get_all(name))
        };
        // A 206 that answers `If-Range` must repeat the tag, but need not repeat the date (RFC 9110, 15.3.7).
        let may_omit = self.validator != "etag" && head.status == StatusCode::PARTIAL_CONTENT;
        (may_omit || head.fields.contains(self.validator))
            && !VERSION_FIELDS.into_iter().any(differs)
    }
}

fn strong_validator(fields: &Fields) -> Option<&'static str> {
    // A weak tag says that the bytes may differ, whatever the date says.
    if let Some(tag) = fields.get("etag") {
        let is_weak = tag
            .get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"W/"));
        return (!is_weak && !tag.is_empty()).then_some("etag");
    }
    let date = |name| httpdate::parse_http_date(fields.text(name)?).ok();
    let modified = date("last-modified")?;
    let age = date("date")?.duration_since(modified).ok()?;
    (age >= STRONG_DATE).then_some("last-modified")
}

/// Reads `bytes 5-9/20` as `(5, 10, Some(20))`.
fn content_range(fields: &Fields) -> Option<(u64, u64, Option<u64>)> {
    let (range, total) = fields
        .text("content-range")?
        .strip_prefix("bytes ")?
        .split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let start: u64 = first.parse().ok()?;
    let end = last.parse::<u64>().ok()?.checked_add(1)?;
    let total = match total {
        "*" => None,
        total => Some(total.parse().ok()?),
    };
    (start < end && total.is_none_or(|total| end <= total)).then_some((start, end, total))
}

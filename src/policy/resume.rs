//! Whether a download that breaks off can go on, and whether a second response is more of the same.
//!
//! One wrong byte is worse than a failed download, so every doubt ends in a refusal.

use std::time::Duration;

use http::{StatusCode, Version};

use crate::message::{Fields, ResponseHead};

/// A `Last-Modified` is strong if the response is dated at least this much later (RFC 9110, 8.8.2.2).
const STRONG_DATE: Duration = Duration::from_secs(1);

/// What a response says of the bytes in its body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Representation {
    /// A strong `ETag`, or else a strong `Last-Modified`.
    validator: Vec<u8>,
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
}

impl Representation {
    /// `None` unless the response can be told apart from every other version of the resource.
    pub fn of(head: &ResponseHead) -> Option<Self> {
        let representation = Self::read(head)?;
        // The server may have compressed the range, and then Content-Range does not count the body's bytes.
        let may_be_encoded_range = head.status == StatusCode::PARTIAL_CONTENT
            && !representation.content_encoding.is_empty()
            && head.fields.content_length().is_none();
        (!may_be_encoded_range).then_some(representation)
    }

    fn read(head: &ResponseHead) -> Option<Self> {
        let validator = strong_validator(&head.fields)?;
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
            validator: validator.to_vec(),
            content_encoding: codings.join(&b',').to_ascii_lowercase(),
            start,
            end,
            total,
        })
    }

    /// The length of the body, if the head gave it.
    pub fn length(&self) -> Option<u64> {
        Some(self.end? - self.start)
    }

    /// Whether the body was probably compressed as it was sent. A range of it may then be a range of
    /// something else, so the seam has to be checked.
    pub fn is_encoded_on_the_fly(&self) -> bool {
        !self.content_encoding.is_empty() && self.total.is_none()
    }

    /// The fields that ask for the body from `offset` on, in this version only.
    pub fn range_request(&self, offset: u64) -> Fields {
        let first = self.start + offset;
        let range = match self.end.filter(|end| Some(*end) != self.total) {
            Some(end) => format!("bytes={first}-{}", end - 1),
            None => format!("bytes={first}-"),
        };
        let mut fields = Fields::default();
        fields.append("range", range);
        fields.append("if-range", &self.validator);
        fields
    }

    /// Checks that `head` begins the rest of this body, of which `offset` bytes have been passed on.
    /// Returns how many of its bytes come before that point. It may tell where an unsized body ends.
    pub fn continue_with(&mut self, head: &ResponseHead, offset: u64) -> Result<u64, Mismatch> {
        if !matches!(head.status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Err(Mismatch::Status(head.status));
        }
        if strong_validator(&head.fields) != Some(&self.validator) {
            return Err(Mismatch::Changed);
        }
        let other = Self::read(head).ok_or(Mismatch::Range)?;
        if other.content_encoding != self.content_encoding {
            return Err(Mismatch::Encoding);
        }
        if self
            .total
            .zip(other.total)
            .is_some_and(|(own, other)| own != other)
        {
            return Err(Mismatch::Changed);
        }
        let position = self.start + offset;
        // With no length known, only a whole response that marks its own end can show that nothing is missing.
        let marks_end =
            head.version == Version::HTTP_2 || head.fields.lists("transfer-encoding", "chunked");
        let has_unknown_end =
            self.end.or(other.total).is_none() && !(head.status == StatusCode::OK && marks_end);
        if other.start > position || other.end.is_some_and(|end| end < position) || has_unknown_end
        {
            return Err(Mismatch::Range);
        }
        if self.end.is_none() {
            self.end = other.total;
        }
        Ok(position - other.start)
    }
}

fn strong_validator(fields: &Fields) -> Option<&[u8]> {
    // A weak tag says that the bytes may differ, whatever the date says.
    if let Some(tag) = fields.get("etag") {
        let is_weak = tag
            .get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"W/"));
        return (!is_weak && !tag.is_empty()).then_some(tag);
    }
    let date = |name| httpdate::parse_http_date(fields.text(name)?).ok();
    let modified = date("last-modified")?;
    let age = date("date")?.duration_since(modified).ok()?;
    fields.get("last-modified").filter(|_| age >= STRONG_DATE)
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

//! abide's own answers, for when there is no upstream response to return.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::json;

use super::Reply;
use crate::body::UploadError;
use crate::upstream::{Failure, FailureKind};

/// Becomes `application/problem+json` (RFC 9457) with a `Proxy-Status` (RFC 9209).
///
/// A 503 makes clients resend even a POST, so it is only for when nothing can have run. For the same reason the
/// text never says "Timed out after" or "deadline exceeded", on which the Databricks SDKs resend.
#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    /// An error type of RFC 9209.
    pub error: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            error,
            message: message.into(),
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "http_request_error", message)
    }

    /// Nothing was sent, and asking again later may work.
    pub fn unavailable(error: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error, message)
    }

    pub fn overloaded() -> Self {
        Self::unavailable(
            "proxy_internal_response",
            "too many requests are waiting (limits.waiting)",
        )
    }

    pub fn shutting_down() -> Self {
        Self::unavailable(
            "proxy_internal_response",
            "abide is shutting down; nothing was sent",
        )
    }

    pub fn into_reply(self) -> Reply {
        // Some causes quote the operator's words or a JSONPath.
        let message = format!(
            "abide: {}",
            self.message
                .replace("Timed out after", "Gave up after")
                .replace("deadline exceeded", "deadline passed")
        );
        let body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": message,
            "message": message,
        });
        let mut reply = reply(self.status, "application/problem+json", format!("{body}\n"));
        let headers = reply.headers_mut();
        if let Ok(status) = HeaderValue::try_from(format!("abide; error={}", self.error)) {
            headers.insert("proxy-status", status);
        }
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"))
            }
            // After these the connection cannot be trusted to be at the start of a request.
            StatusCode::BAD_REQUEST | StatusCode::REQUEST_TIMEOUT => {
                headers.insert(header::CONNECTION, HeaderValue::from_static("close"))
            }
            _ => None,
        };
        reply
    }
}

/// A response with a body that is all there.
pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let body: Bytes = body.into();
    let length = body.len();
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
        .headers_mut()
        .insert(header::CONTENT_LENGTH, length.into());
    reply
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        let (status, error) = match failure.kind {
            FailureKind::Dns => (StatusCode::SERVICE_UNAVAILABLE, "dns_error"),
            FailureKind::Connect | FailureKind::Refused | FailureKind::Stale => {
                (StatusCode::SERVICE_UNAVAILABLE, "destination_unavailable")
            }
            FailureKind::Setup if failure.text.contains("certificate") => {
                (StatusCode::BAD_GATEWAY, "tls_certificate_error")
            }
            FailureKind::Setup => (StatusCode::BAD_GATEWAY, "proxy_configuration_error"),
            FailureKind::Closed => (StatusCode::BAD_GATEWAY, "connection_terminated"),
            FailureKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
            FailureKind::Malformed => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
        };
        let doubt = if failure.may_have_run() {
            "; the request may have run"
        } else {
            ""
        };
        Self::new(status, error, format!("{failure}{doubt}"))
    }
}

impl From<UploadError> for Problem {
    fn from(error: UploadError) -> Self {
        match error {
            UploadError::Stalled => Self::new(
                StatusCode::REQUEST_TIMEOUT,
                "http_request_error",
                error.to_string(),
            ),
            UploadError::Broken => Self::bad_request(error.to_string()),
            UploadError::NoRoom(_) => {
                Self::unavailable("proxy_internal_error", format!("{error}; nothing was sent"))
            }
        }
    }
}

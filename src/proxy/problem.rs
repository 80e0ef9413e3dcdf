//! abide's own answers, for when there is no upstream response to return.

use bytes::Bytes;
use http::StatusCode;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use crate::body::{Payload, Quota, Resource, UploadError};
use crate::config::ErrorMembers;
use crate::message::ResponseHead;
use crate::policy::reason::Reason;
use crate::upstream::{Breakdown, Failure, FailureKind, Response};

const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Becomes `application/problem+json` (RFC 9457) with a `Proxy-Status` (RFC 9209).
///
/// A 503 makes clients resend even a POST, so it is only for when nothing can have run.
#[derive(Debug, Clone)]
pub struct Problem {
    pub status: StatusCode,
    /// An error type of RFC 9209.
    pub error: &'static str,
    pub message: String,
    pub gave_up: Option<Reason>,
    /// Whether an attempt may have run and not been answered.
    pub in_doubt: bool,
    /// The client has most likely left, and is answered only in case it has not.
    pub client_gone: bool,
    /// What a client under `run` gets in place of this.
    pub breakdown: Breakdown,
}

impl Problem {
    pub fn new(status: StatusCode, error: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            error,
            message: message.into(),
            gave_up: None,
            in_doubt: false,
            client_gone: false,
            breakdown: Breakdown::Reset,
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "http_request_error", message)
    }

    pub fn client_left(message: impl Into<String>) -> Self {
        Self {
            client_gone: true,
            ..Self::bad_request(message)
        }
    }

    /// Nothing was sent, and asking again later may work.
    pub fn unavailable(error: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error, message)
    }

    /// For a request that found no room to wait. It names the limit that was reached.
    pub fn overloaded(quota: &Quota) -> Self {
        let has_place = quota.used(Resource::Waiting) < quota.limits().waiting as u64;
        let limit = if has_place {
            "limits.total_memory"
        } else {
            "limits.waiting"
        };
        Self::unavailable(
            "proxy_internal_response",
            format!("too many requests are waiting ({limit})"),
        )
    }

    pub fn shutting_down() -> Self {
        Self::unavailable(
            "proxy_internal_response",
            "abide is shutting down; nothing was sent",
        )
    }

    #[must_use]
    pub fn giving_up(self, reason: Reason) -> Self {
        Self {
            gave_up: Some(reason),
            ..self
        }
    }

    /// The Databricks SDKs resend a write on these two phrases, and some causes quote the operator's words.
    fn shown_message(&self) -> String {
        let message = self.message.replace("Timed out after", "Gave up after");
        format!(
            "abide: {}",
            message.replace("deadline exceeded", "deadline passed")
        )
    }

    pub fn into_response(self) -> Box<Response> {
        self.into_response_with(&ErrorMembers::default())
    }

    /// As a proxy's own answer, which is sent even under `run`. No tool takes one to a CONNECT for the host's.
    pub fn into_refusal(self) -> Box<Response> {
        let mut response = self.into_response();
        response.in_place_of = None;
        response
    }

    /// With the members in which a service's own clients look for the cause.
    pub fn into_response_with(self, members: &ErrorMembers) -> Box<Response> {
        let message = self.shown_message();
        let mut body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": message,
            "message": message,
        });
        members.add_to(&mut body, self.status.as_u16(), &message);
        let mut response = reply(self.status, "application/problem+json", format!("{body}\n"));
        let fields = &mut response.head.fields;
        fields.append("proxy-status", format!("abide; error={}", self.error));
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE => fields.append("retry-after", "1"),
            // After these the connection cannot be trusted to be at the start of a request.
            StatusCode::BAD_REQUEST | StatusCode::REQUEST_TIMEOUT => {
                fields.append("connection", "close")
            }
            _ => {}
        }
        // The SDKs of OpenAI, Anthropic and others resend any 5xx unless this forbids it.
        if self.in_doubt {
            fields.append("x-should-retry", "false");
        }
        response.in_place_of = Some(self.breakdown);
        response
    }

    /// As a gRPC call that has failed at once, since a gRPC client shows nothing of an HTTP error's body.
    pub fn into_grpc_response(self) -> Box<Response> {
        // These are what gRPC itself makes of each status: UNAVAILABLE, and INTERNAL.
        let code = if matches!(self.status.as_u16(), 502..=504) {
            "14"
        } else {
            "13"
        };
        let mut head = ResponseHead::new(StatusCode::OK);
        head.fields.append("content-type", "application/grpc");
        head.fields.append("grpc-status", code);
        head.fields.append(
            "grpc-message",
            utf8_percent_encode(&self.shown_message(), GRPC_ESCAPED).to_string(),
        );
        head.fields
            .append("proxy-status", format!("abide; error={}", self.error));
        let mut response = Response::new(head, Payload::default());
        // UNAVAILABLE is what the client itself makes of a lost connection, so it is sent even under `run`.
        response.in_place_of =
            Some(self.breakdown).filter(|how| matches!(how, Breakdown::StreamReset(_)));
        response
    }
}

/// A response with a body that is all there.
pub fn reply(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Box<Response> {
    let body: Bytes = body.into();
    let mut head = ResponseHead::new(status);
    head.fields.append("content-type", content_type);
    head.fields.append("content-length", body.len().to_string());
    Response::new(head, Payload::whole(body))
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        let (status, error) = match failure.kind {
            FailureKind::Dns => (StatusCode::SERVICE_UNAVAILABLE, "dns_error"),
            FailureKind::Connect | FailureKind::Refused | FailureKind::Stale => {
                (StatusCode::SERVICE_UNAVAILABLE, "destination_unavailable")
            }
            FailureKind::Certificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
            FailureKind::Tls | FailureKind::Setup => {
                (StatusCode::BAD_GATEWAY, "proxy_configuration_error")
            }
            FailureKind::Closed => (StatusCode::BAD_GATEWAY, "connection_terminated"),
            FailureKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
            FailureKind::Malformed => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
        };
        let doubt = if failure.may_have_run() {
            "; the request may have run"
        } else {
            ""
        };
        Self {
            in_doubt: failure.may_have_run(),
            breakdown: failure.breakdown.clone(),
            ..Self::new(status, error, format!("{failure}{doubt}"))
        }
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
            UploadError::Broken => Self::client_left(error.to_string()),
            UploadError::NoRoom(_) => {
                Self::unavailable("proxy_internal_error", format!("{error}; nothing was sent"))
                    .giving_up(Reason::Overloaded)
            }
        }
    }
}

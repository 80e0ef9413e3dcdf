//! One request and its whole answer, for the commands that make calls of their own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use crate::body::Upload;
use crate::config::{BaseUrl, Timeouts, is_grpc};
use crate::upstream::{Answer, Endpoint, Failure, FailureKind, Manner};

const MAX_BODY: usize = 8 << 20;
const BODY_WAIT: Duration = Duration::from_secs(5);

pub struct Fetched {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Empty if it could not be read.
    pub body: Bytes,
}

pub async fn send(
    endpoint: &Endpoint,
    head: &Parts,
    upload: &Upload,
    timeouts: Timeouts,
) -> Result<Box<Answer>, Failure> {
    let addressed = || {
        let mut head = head.clone();
        endpoint.address(&mut head);
        head
    };
    let need = endpoint.need(false, is_grpc(&head.headers));
    endpoint
        .send(
            addressed,
            upload,
            Manner {
                need,
                idempotent: false,
                pooled: false,
                timeouts,
            },
        )
        .await
}

/// A request without a body, to a plain HTTP address.
pub async fn call(
    address: &str,
    method: Method,
    target: &str,
    token: Option<&str>,
    limit: Duration,
) -> Result<Fetched, Failure> {
    let invalid = |what: &str| Failure::new(FailureKind::Setup, format!("the {what} is invalid"));
    let url = BaseUrl::parse(&format!("http://{address}")).map_err(|_| invalid("address"))?;
    let request = Request::builder().method(method).uri(target);
    let request = token.into_iter().fold(request, |request, token| {
        request.header("authorization", format!("Bearer {token}"))
    });
    let (head, ()) = request.body(()).map_err(|_| invalid("token"))?.into_parts();
    let timeouts = Timeouts {
        connect: limit,
        response: limit,
        idle: None,
    };
    let answer = send(
        &Endpoint::new(url, Arc::default(), None),
        &head,
        &Upload::default(),
        timeouts,
    )
    .await?;
    let body = timeout(
        BODY_WAIT,
        Limited::new(answer.body.into_relay(), MAX_BODY).collect(),
    )
    .await;
    let body = body
        .ok()
        .and_then(Result::ok)
        .map(|collected| collected.to_bytes())
        .unwrap_or_default();
    Ok(Fetched {
        status: answer.head.status,
        headers: answer.head.headers,
        body,
    })
}

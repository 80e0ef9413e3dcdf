//! One request and its whole answer, for the commands that make calls of their own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use crate::body::Upload;
use crate::config::{BaseUrl, SocketPath, Timeouts};
use crate::message::{Fields, RequestHead};
use crate::upstream::{Endpoint, Failure, FailureKind, Response};

const MAX_BODY: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Fetched {
    pub status: StatusCode,
    pub headers: Fields,
    /// Empty if it could not be read.
    pub body: Bytes,
}

/// Sends a request once, on a connection of its own.
pub async fn send(
    endpoint: &Endpoint,
    head: &RequestHead,
    upload: &Upload,
    timeouts: &Timeouts,
) -> Result<Box<Response>, Failure> {
    let mut head = head.clone();
    endpoint.address(&mut head);
    endpoint.send_once(head, upload, timeouts).await
}

/// A request without a body, to a plain HTTP `host:port` or a `unix:` address.
pub async fn call(
    address: &str,
    method: Method,
    target: &str,
    token: Option<&str>,
    limit: Duration,
) -> Result<Fetched, Failure> {
    let invalid = |what: &str| Failure::new(FailureKind::Setup, format!("the {what} is invalid"));
    let url = match SocketPath::strip_scheme(address) {
        Some(_) => BaseUrl::parse_endpoint(address),
        None => BaseUrl::parse(&format!("http://{address}")),
    };
    let url = url.map_err(|_| invalid("address"))?;
    let mut head = RequestHead::new(method, target.parse().map_err(|_| invalid("name"))?);
    if let Some(token) = token {
        let value =
            HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| invalid("token"))?;
        head.fields.append("authorization", value);
    }
    let timeouts = Timeouts {
        connect: limit,
        response: limit,
        idle: None,
    };
    let endpoint = Endpoint::new(url, Arc::default(), None);
    let response = send(&endpoint, &head, &Upload::default(), &timeouts).await?;
    let body = match timeout(
        BODY_TIMEOUT,
        Limited::new(response.body, MAX_BODY).collect(),
    )
    .await
    {
        Ok(Ok(collected)) => collected.to_bytes(),
        _ => Bytes::new(),
    };
    Ok(Fetched {
        status: response.head.status,
        headers: response.head.fields,
        body,
    })
}

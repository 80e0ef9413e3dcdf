//! Runs one probe and judges its answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::timeout;

use crate::body::{self, Quota, Spool, Upload};
use crate::config::{HttpProbe, Inspect, Limits, Timeouts};
use crate::message::{Fields, RequestHead};
use crate::policy::delay::server_delay;
use crate::policy::matcher::{Content, ResponseView};
use crate::upstream::{Endpoint, Failure, FailureKind, proxy_env};

const AGENT: &str = concat!("abide/", env!("CARGO_PKG_VERSION"));
/// A probe's answer is ours to read whole: Cruise Control's state and Diego's lists outgrow `inspect.max`.
const LEAST_BODY: u64 = 8 << 20;

/// Why a probe did not pass.
#[derive(Debug, Clone)]
pub struct Miss {
    /// Whether waiting cannot help.
    pub blocking: bool,
    pub text: String,
    /// Absent if no response came.
    pub status: Option<u16>,
    /// How long the server asked to be left alone.
    pub delay: Option<Duration>,
}

impl Miss {
    /// The first blocking miss of a round, or else its first miss.
    pub fn worst(round: Vec<Result<(), Self>>) -> Option<Self> {
        round
            .into_iter()
            .filter_map(Result::err)
            .min_by_key(|miss| !miss.blocking)
    }
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self {
            blocking: failure.is_misconfiguration(),
            text: failure.text,
            status: None,
            delay: None,
        }
    }
}

/// `inherited` holds the client's own fields that the probe carries too.
pub async fn http(
    probe: &HttpProbe,
    endpoint: &Endpoint,
    inherited: &Fields,
    inspect: Inspect,
    limit: Duration,
) -> Result<(), Miss> {
    let inspect = Inspect {
        max: inspect.max.max(LEAST_BODY),
        wait: limit,
    };
    timeout(limit, ask(probe, endpoint, inherited, inspect))
        .await
        .unwrap_or_else(|_| {
            let text = format!(
                "{} gave no answer within the probe's timeout of {}",
                probe.label,
                humantime::format_duration(limit)
            );
            Err(Failure::new(FailureKind::Timeout, text).into())
        })
}

async fn ask(
    probe: &HttpProbe,
    endpoint: &Endpoint,
    inherited: &Fields,
    inspect: Inspect,
) -> Result<(), Miss> {
    let head = request_head(probe, endpoint, inherited);
    // The caller's own limit comes first, since its message names the probe.
    let timeouts = Timeouts {
        connect: inspect.wait,
        response: inspect.wait * 2,
        idle: None,
    };
    let upload = Upload::from_spool(Spool::from_bytes(probe.body.clone()));
    let mut response = endpoint.send_once(head, &upload, &timeouts).await?;
    let status = response.head.status.as_u16();
    // A forward proxy gives these answers for a server that it cannot or will not reach.
    let is_lenient = probe.expect.allows_status(200) && probe.expect.allows_status(status);
    if matches!(status, 403 | 404 | 407) && is_lenient && proxy_env::is_forwarded(&endpoint.url) {
        let text = format!(
            "{} answered {status}, which may be the proxy's own answer; give a path that answers 2xx, or put the host in NO_PROXY",
            probe.label
        );
        return Err(Miss {
            blocking: false,
            text,
            status: Some(status),
            delay: None,
        });
    }

    let mut prefix = None;
    if needs_body(probe, &response.view(Content::Unread)) {
        prefix = response
            .body
            .inspect(&response.head.fields, &own_quota(), inspect)
            .await;
    }
    let probe = probe.clone();
    let head = response.head;
    body::search([prefix], move |[sample]| {
        judge(&probe, &ResponseView::new(&head, sample.as_ref().into()))
    })
    .await
}

fn needs_body(probe: &HttpProbe, response: &ResponseView<'_>) -> bool {
    let mut matchers = [&probe.expect].into_iter().chain(&probe.blocked_on);
    matchers.any(|matcher| matcher.matches(response).is_none())
}

fn request_head(probe: &HttpProbe, endpoint: &Endpoint, inherited: &Fields) -> RequestHead {
    let mut head = RequestHead::new(probe.method.clone(), probe.target.clone());
    head.fields = inherited.clone();
    head.fields.set("user-agent", AGENT);
    // Some servers answer 411 to a POST without a length, even an empty one.
    if !probe.method.is_safe() {
        head.fields
            .set("content-length", probe.body.len().to_string());
    }
    endpoint.address(&mut head);
    for (name, value) in &probe.headers {
        head.fields.set(name.as_str(), value);
    }
    head
}

fn judge(probe: &HttpProbe, response: &ResponseView<'_>) -> Result<(), Miss> {
    let status = response.status.as_u16();
    let blocking = probe
        .blocked_on
        .as_ref()
        .is_some_and(|matcher| matcher.matches(response) == Some(true));
    let detail = if blocking {
        ", which matches `blocked_on`".to_owned()
    } else if probe.expect.matches(response) == Some(true) {
        return Ok(());
    } else if probe.expect.allows_status(status) {
        format!(", but {}", probe.expect.shortfall(response))
    } else {
        String::new()
    };
    // On a job that is still running, a delay is only a hint of when to ask again.
    let is_throttled = matches!(status, 429 | 503);
    Err(Miss {
        blocking,
        text: format!("{} answered {status}{detail}", probe.label),
        status: Some(status),
        delay: server_delay(&[], response, SystemTime::now()).filter(|_| is_throttled),
    })
}

/// Held requests may have used up the shared limits, and only a probe can set them free.
fn own_quota() -> Arc<Quota> {
    Quota::new(Limits {
        waiting: 0,
        body_memory: u64::MAX,
        body: u64::MAX,
        total_memory: u64::MAX,
        total_disk: 0,
        stall: Duration::ZERO,
    })
}

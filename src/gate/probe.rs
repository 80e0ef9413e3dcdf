//! Runs one probe and judges its answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, Request, header};
use tokio::time::timeout;

use crate::body::{Quota, Spool, Upload};
use crate::config::{HttpProbe, Inspect, Limits, Timeouts};
use crate::policy::delay::server_delay;
use crate::policy::matcher::{Content, ResponseMatcher};
use crate::upstream::{Endpoint, Failure, FailureKind, Manner};

const AGENT: &str = concat!("abide/", env!("CARGO_PKG_VERSION"));
/// A probe's answer is ours to read whole: Cruise Control's state and Diego's lists outgrow `inspect.max`.
const LEAST_BODY: u64 = 8 << 20;

/// Why a probe did not pass.
#[derive(Debug, Clone)]
pub struct Miss {
    /// Whether waiting cannot help.
    pub blocking: bool,
    pub text: String,
    /// How long the server asked to be left alone.
    pub delay: Option<Duration>,
}

impl Miss {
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
            blocking: failure.kind == FailureKind::Setup,
            text: failure.text,
            delay: None,
        }
    }
}

/// `inherited` holds the client's own headers that the probe carries too.
pub async fn http(
    probe: &HttpProbe,
    endpoint: &Endpoint,
    inherited: &HeaderMap,
    inspect: Inspect,
    limit: Duration,
) -> Result<(), Miss> {
    let silent = || {
        Failure::new(
            FailureKind::Timeout,
            format!("{} gave no answer within the probe's timeout", probe.label),
        )
    };
    timeout(limit, ask(probe, endpoint, inherited, inspect, limit))
        .await
        .unwrap_or_else(|_| Err(silent().into()))
}

async fn ask(
    probe: &HttpProbe,
    endpoint: &Endpoint,
    inherited: &HeaderMap,
    inspect: Inspect,
    limit: Duration,
) -> Result<(), Miss> {
    let head = || {
        let (mut head, ()) = Request::new(()).into_parts();
        (head.method, head.uri, head.headers) = (
            probe.method.clone(),
            probe.target.clone(),
            inherited.clone(),
        );
        head.headers
            .insert(header::USER_AGENT, header::HeaderValue::from_static(AGENT));
        if !probe.method.is_safe() {
            // Some servers answer 411 to a POST without a length, even an empty one.
            head.headers
                .insert(header::CONTENT_LENGTH, probe.body.len().into());
        }
        endpoint.address(&mut head);
        head.headers.extend(probe.headers.clone());
        head
    };
    let timeouts = Timeouts {
        connect: limit,
        response: limit * 2,
        idle: None,
    };
    let manner = Manner {
        need: endpoint.need(false, false),
        idempotent: true,
        pooled: false,
        timeouts,
    };
    let mut answer = endpoint
        .send(
            head,
            &Upload::from_spool(Spool::from_bytes(probe.body.clone())),
            manner,
        )
        .await?;

    let undecided =
        |matcher: &ResponseMatcher| matcher.matches(&answer.view(Content::Unread)).is_none();
    let mut sample = None;
    if undecided(&probe.expect) || probe.blocked_on.as_ref().is_some_and(undecided) {
        let inspect = Inspect {
            max: inspect.max.max(LEAST_BODY),
            wait: limit,
        };
        sample = answer
            .body
            .inspect(&answer.head.headers, &own_quota(), inspect)
            .await;
    }
    let response = answer.view(sample.as_ref().into());
    let answered = format!("{} answered {}", probe.label, response.status.as_u16());
    let miss = |blocking, text| {
        // On a job that is still running, it is only a hint of when to ask again.
        let throttled = matches!(response.status.as_u16(), 429 | 503);
        Err(Miss {
            blocking,
            text,
            delay: server_delay(&[], &response, SystemTime::now()).filter(|_| throttled),
        })
    };
    if probe
        .blocked_on
        .as_ref()
        .is_some_and(|blocked_on| blocked_on.matches(&response) == Some(true))
    {
        miss(true, format!("{answered}, which matches `blocked_on`"))
    } else if probe.expect.matches(&response) == Some(true) {
        Ok(())
    } else if probe.expect.allows_status(response.status.as_u16()) {
        miss(
            false,
            format!("{answered}, but {}", probe.expect.shortfall(&response)),
        )
    } else {
        miss(false, answered)
    }
}

/// Held requests may have used up the shared limits, and only a probe can set them free.
fn own_quota() -> Arc<Quota> {
    let (stall, all) = (Duration::ZERO, u64::MAX);
    Quota::new(Limits {
        waiting: 0,
        body_memory: all,
        body: all,
        total_memory: all,
        total_disk: 0,
        stall,
    })
}

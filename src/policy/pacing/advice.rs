//! What a response's rate-limit headers say.
//!
//! The IETF's drafts have had three forms, all still in use, and most vendors use the first with an `X-` before it:
//!
//! ```text
//! RateLimit-Remaining: 0    RateLimit-Reset: 7           RateLimit-Policy: 100;w=60
//! RateLimit: limit=100, remaining=0, reset=7             RateLimit-Policy: 100;w=60
//! RateLimit: "default";r=0;t=7                           RateLimit-Policy: "default";q=100;w=60
//! ```

use std::time::{Duration, SystemTime};

use crate::message::Fields;
use crate::policy::delay::{self, Format};

/// No pause is longer. No request would wait for it, and it could overflow the clock.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A quota for a longer window may be spent in a burst, so it does not say how fast requests may go.
const LONGEST_WINDOW_SECONDS: u32 = 60;
/// A reset beyond this is a moment in seconds since 1970, and not a delay.
const LEAST_EPOCH: Duration = Duration::from_secs(1_000_000_000);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Advice {
    /// How long it will be until the limit lets anything through.
    pub pause: Option<Duration>,
    /// The limit, in requests a second.
    pub rate: Option<f64>,
}

impl Advice {
    /// `server_delay` is what the response asked of its own request, which outranks the headers here.
    pub fn read(fields: &Fields, server_delay: Option<Duration>, now: SystemTime) -> Self {
        let part = |headers: [&str; 2], keys: [&str; 2]| {
            let own = headers.into_iter().find_map(|name| fields.text(name));
            own.or_else(|| parameter(fields.text("ratelimit")?, keys))
        };
        let remaining = part(
            ["ratelimit-remaining", "x-ratelimit-remaining"],
            ["remaining", "r"],
        );
        let reset = || {
            let text = part(["ratelimit-reset", "x-ratelimit-reset"], ["reset", "t"])?;
            let delay = delay::parse(text, Format::Seconds, now).filter(|own| *own < LEAST_EPOCH);
            delay.or_else(|| delay::parse(text, Format::Epoch, now))
        };
        let pause = server_delay.or_else(|| remaining.filter(|left| *left == "0").and(reset()));
        // While some of the quota is left, it is not what has throttled the caller.
        let is_spent = remaining.is_none_or(|left| left == "0");
        let policies = fields.items("ratelimit-policy").filter_map(policy);
        let shortest = policies.min_by_key(|(_, window)| *window);
        Self {
            pause: pause.map(|pause| pause.min(LONGEST_PAUSE)),
            rate: shortest
                .filter(|(_, window)| is_spent && *window <= LONGEST_WINDOW_SECONDS)
                .map(|(quota, window)| f64::from(quota) / f64::from(window)),
        }
    }
}

fn parameter<'t>(text: &'t str, keys: [&str; 2]) -> Option<&'t str> {
    let pairs = text
        .split([',', ';'])
        .filter_map(|pair| pair.split_once('='));
    let mut wanted = pairs.filter(|(key, _)| keys.contains(&key.trim()));
    Some(wanted.next()?.1.trim())
}

/// A quota of requests, and its window in seconds.
fn policy(item: &[u8]) -> Option<(u32, u32)> {
    let text = str::from_utf8(item).ok()?;
    let counts_requests = parameter(text, ["qu", "qu"]).is_none_or(|unit| unit == "\"requests\"");
    let quota = parameter(text, ["q", "q"]).or(text.split(';').next())?;
    let (quota, window) = (
        quota.trim().parse().ok()?,
        parameter(text, ["w", "window"])?.parse().ok()?,
    );
    (counts_requests && quota > 0 && window > 0).then_some((quota, window))
}

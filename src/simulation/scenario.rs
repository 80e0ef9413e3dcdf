//! Made-up settings, requests and upstreams.

use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use http::StatusCode;

use crate::message::{RequestHead, ResponseHead};
use crate::policy::backoff::{Backoff, Jitter};
use crate::policy::gate::Settings;
use crate::policy::judge::{self, Judgement};
use crate::policy::matcher::{Content, RequestView, ResponseMatcher, ResponseView, Sample};
use crate::policy::pattern::Pattern;
use crate::policy::readiness::Thresholds;
use crate::policy::retry::{Fault, Terms};
use crate::policy::rule::{Action, Rule};

/// No attempt takes longer.
pub const LONGEST_ATTEMPT: Duration = Duration::from_secs(2);
const ERRORS: [u16; 4] = [400, 429, 500, 503];
const WORDS: [&str; 3] = ["busy", "gone", "fine"];
static PATTERNS: LazyLock<[Pattern; 3]> = LazyLock::new(|| WORDS.map(Pattern::search));
static SAMPLES: LazyLock<[Sample; 3]> =
    LazyLock::new(|| WORDS.map(|word| Sample::new(word.into(), true)));

pub fn millis(rng: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One configuration. A reload brings another.
pub struct Config {
    pub settings: Settings,
    pub endpoints: usize,
    /// Whether there is one more endpoint, which is a fallback.
    pub has_fallback: bool,
    pub rules: Vec<Rule>,
    /// The same rules in plain terms, for the ledger.
    plain_rules: Vec<PlainRule>,
}

struct PlainRule {
    statuses: Vec<u16>,
    word: Option<usize>,
    action: Action,
    safe_to_resend: bool,
}

/// What the rules say of a response, worked out without `policy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Final,
    Transient,
    /// Transient, and a rule says that any request may be resent.
    SafeToResend,
}

impl Config {
    pub fn random(rng: &mut Rng) -> Rc<Self> {
        let mut plain_rules = Vec::new();
        let mut rules = Vec::new();
        for index in 0..rng.usize(..5) {
            let status = pick(rng, &ERRORS);
            let plain = PlainRule {
                statuses: vec![status],
                word: rng.bool().then(|| rng.usize(..WORDS.len())),
                action: pick(rng, &[Action::Retry, Action::Pass, Action::Hold]),
                safe_to_resend: rng.bool(),
            };
            let body = plain
                .word
                .iter()
                .map(|word| PATTERNS[*word].clone())
                .collect();
            let response = ResponseMatcher {
                body,
                ..ResponseMatcher::with_statuses([status..=status])
            };
            rules.push(Rule {
                deadline: rng.bool().then(|| millis(rng, 1..5_000)),
                max_attempts: (rng.u8(..4) == 0).then(|| rng.u32(1..5)),
                ..Rule::new(
                    &index.to_string(),
                    response,
                    plain.action,
                    plain.safe_to_resend,
                )
            });
            plain_rules.push(plain);
        }
        rules.extend(Rule::standard());
        for (status, safe_to_resend) in [(429, true), (503, false)] {
            plain_rules.push(PlainRule {
                statuses: vec![status],
                word: None,
                action: Action::Retry,
                safe_to_resend,
            });
        }

        let endpoints = rng.usize(1..4);
        let has_probes = rng.bool();
        let settings = Settings {
            has_probes,
            has_hold_rules: rules.iter().any(|rule| rule.action == Action::Hold),
            thresholds: Thresholds {
                passes: rng.u32(1..4),
                failures: rng.u32(1..3),
            },
            stable_for: Duration::from_millis(pick(rng, &[0, 0, 0, 250])),
            give_up_after: (rng.u8(..4) == 0).then(|| millis(rng, 1..1_000)),
            quorum: if has_probes {
                rng.usize(1..=endpoints)
            } else {
                1
            },
            max_concurrent: pick(rng, &[5, 100, usize::MAX, usize::MAX]),
            rate: (rng.u8(..8) == 0).then_some(400.0),
            backoff: Backoff {
                initial: millis(rng, 1..300),
                max: millis(rng, 300..3_000),
                multiplier: 1.0 + rng.f64() * 3.0,
                jitter: pick(rng, &[Jitter::Equal, Jitter::Full, Jitter::None]),
            },
        };
        Rc::new(Self {
            settings,
            endpoints,
            has_fallback: rng.u8(..4) == 0,
            rules,
            plain_rules,
        })
    }

    pub fn random_terms(&self, rng: &mut Rng) -> Terms {
        Terms {
            backoff: self.settings.backoff,
            deadline: millis(rng, 1..8_000),
            max_attempts: (rng.u8(..4) == 0).then(|| rng.u32(1..6)),
            idempotent: rng.bool(),
            gated: rng.u8(..10) > 0,
            endpoints: self.endpoints,
        }
    }

    /// Asks the real rules, first without the body as the proxy does.
    pub fn judge(&self, response: &Response, idempotent: bool) -> Judgement {
        let request = RequestHead::default();
        let request = RequestView::new(&request, Content::Opaque);
        let mut head = ResponseHead::new(StatusCode::from_u16(response.status).unwrap());
        if let Some(delay) = response.retry_after {
            head.fields
                .append("retry-after-ms", delay.as_millis().to_string());
        }
        let judge = |body| {
            let response = ResponseView::new(&head, body);
            judge::find(&self.rules, &request, idempotent, &response)?
                .into_judgement(&response, || UNIX_EPOCH)
        };
        judge(Content::Unread)
            .or_else(|_| judge(Content::Read(&SAMPLES[response.word])))
            .unwrap()
    }

    pub fn meaning(&self, response: &Response) -> Meaning {
        let matches = |rule: &&PlainRule| {
            rule.statuses.contains(&response.status)
                && rule.word.is_none_or(|word| word == response.word)
        };
        let mut meaning = Meaning::Final;
        for rule in self
            .plain_rules
            .iter()
            .filter(matches)
            .take_while(|rule| rule.action != Action::Pass)
        {
            if rule.safe_to_resend {
                return Meaning::SafeToResend;
            }
            meaning = Meaning::Transient;
        }
        meaning
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Response {
    /// Tells it from every other.
    pub serial: u64,
    pub status: u16,
    word: usize,
    pub retry_after: Option<Duration>,
}

impl Response {
    pub fn is_rejection(self) -> bool {
        (400..500).contains(&self.status)
    }
}

/// How an endpoint behaves for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    Flaky,
    Down,
    BadCertificate,
}

impl Condition {
    pub fn random(rng: &mut Rng) -> Self {
        match rng.u8(..12) {
            0..5 => Self::Healthy,
            5..9 => Self::Flaky,
            9..11 => Self::Down,
            _ => Self::BadCertificate,
        }
    }

    /// What an attempt gets.
    pub fn answer(self, rng: &mut Rng) -> Result<Response, Fault> {
        let status = match (self, rng.u8(..16)) {
            (Self::Down, _) => return Err(Fault::Unreachable),
            (Self::BadCertificate, _) => return Err(Fault::Misconfigured),
            (Self::Flaky, 0) => return Err(Fault::NotSent),
            (Self::Flaky, 1..3) => return Err(Fault::MaybeSent),
            (Self::Flaky, 3) => return Err(Fault::Malformed),
            (Self::Flaky, 4..13) => pick(rng, &ERRORS),
            (Self::Flaky | Self::Healthy, _) => 200,
        };
        let retry_after = (status != 200 && rng.u8(..6) == 0).then(|| millis(rng, 0..3_000));
        Ok(Response {
            serial: rng.u64(..),
            status,
            word: rng.usize(..WORDS.len()),
            retry_after,
        })
    }
}

//! The subscriber that sums up the whole life of the process, host by host, for the report of `abide run`.

mod setbacks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub use self::setbacks::{LEAST_SILENCE, Mishap, Setback, Setbacks, name};
use super::event::{Ending, Event, Outcome, RequestEvent, RequestInfo, Subscriber};
use crate::config::BaseUrl;
use crate::policy::known_host::Unread;
use crate::policy::reason::Reason;
use crate::redact::GuardedHead;

const MAX_UNDELIVERED: usize = 1_000;
const MAX_HOSTS: usize = 1_000;
const OTHER_HOSTS: &str = "other hosts";

#[derive(Default)]
pub struct Totals(Mutex<Sums>);

#[derive(Debug, Clone, Default)]
pub struct Sums {
    pub destinations: BTreeMap<HostKey, HostTotals>,
    /// The ids of the saved writes that this process could not deliver.
    pub undelivered: Vec<String>,
    setbacks: Setbacks,
    /// Grows with every request and every tunnel.
    uses: u64,
    /// The time in which at least one request was waiting, up to the end of the last such stretch.
    waited: Duration,
    /// How many are waiting, and since when any has been.
    waiting: Option<(u64, Instant)>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostKey {
    /// Reached through the forward proxy.
    Host(String),
    /// The name of an upstream that has a listener.
    Upstream(Arc<str>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostTotals {
    pub requests: u64,
    pub recovered: u64,
    pub gave_up: u64,
    /// Requests that were held or retried, and then got an error that no rule retries.
    pub failed: u64,
    /// Requests that were held or retried, and whose client left.
    pub abandoned: u64,
    /// The longest that any of those clients waited, which is likely to be its timeout.
    pub abandoned_after_ms: u64,
    /// Breaks in a download that the client did not see.
    pub resumed: u64,
    /// Responses that the client saw break off.
    pub broken: u64,
    /// By rule.
    pub retries: BTreeMap<String, u64>,
    /// What `--observe` left undone, by rule. A request that would have waited at a gate counts as `held`.
    pub observed: BTreeMap<String, u64>,
    /// By reason.
    pub give_ups: BTreeMap<String, u64>,
    /// Why the latest request was given up, if abide had to say so itself.
    pub last_failure: Option<String>,
    /// Whether any connection to it passed unread.
    pub tunnelled: bool,
    /// Why abide could not read a host that it was meant to.
    pub unread_because: Option<String>,
    /// Whether a client has certainly refused abide's certificate.
    pub refused_certificate: bool,
    /// Whether `unread_because` is only a suspicion, which any request clears.
    #[serde(skip)]
    is_suspicion: bool,
}

impl Totals {
    pub fn sums(&self) -> Sums {
        self.0.lock().clone()
    }

    pub fn setbacks(&self) -> Setbacks {
        self.0.lock().setbacks.clone()
    }

    /// Whether this request may be the repeat of one that failed, so that their bodies have to be compared.
    pub fn awaits(&self, head: GuardedHead<'_>) -> bool {
        self.0.lock().setbacks.awaits(head)
    }

    /// A new run of the command is judged by itself.
    pub fn forget_setbacks(&self) {
        self.0.lock().setbacks = Setbacks::default();
    }

    /// A number that stays the same only while the proxy is not used.
    pub fn uses(&self) -> u64 {
        self.0.lock().uses
    }
}

impl Subscriber for Totals {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Request(request, event) => self.0.lock().add(request, event),
            Event::Tunnelled { host, why } => {
                let mut sums = self.0.lock();
                sums.uses += 1;
                sums.setbacks.on_tunnel(host);
                let totals = sums.of_host(host);
                totals.tunnelled = true;
                if why != Unread::NotIntercepted {
                    totals.unread_because = Some(why.to_string());
                }
            }
            Event::Refused { host, is_certain } => {
                let mut sums = self.0.lock();
                let totals = sums.of_host(host);
                if is_certain || (totals.requests == 0 && totals.unread_because.is_none()) {
                    totals.unread_because = Some(Unread::Refused.to_string());
                    totals.is_suspicion = !is_certain;
                    totals.refused_certificate |= is_certain;
                }
            }
            _ => {}
        }
    }
}

impl Sums {
    /// The time in which at least one request was waiting.
    pub fn waited(&self) -> Duration {
        let current = self.waiting.map(|(_, since)| since.elapsed());
        self.waited + current.unwrap_or_default()
    }

    fn of_host(&mut self, url: &BaseUrl) -> &mut HostTotals {
        let mut key = HostKey::Host(url.host());
        if self.destinations.len() >= MAX_HOSTS && !self.destinations.contains_key(&key) {
            key = HostKey::Host(OTHER_HOSTS.into());
        }
        self.destinations.entry(key).or_default()
    }

    fn of_request(&mut self, request: &RequestInfo<'_>) -> &mut HostTotals {
        match request.host {
            Some(url) => self.of_host(url),
            None => {
                let key = HostKey::Upstream(request.upstream.clone());
                self.destinations.entry(key).or_default()
            }
        }
    }

    fn add(&mut self, request: &RequestInfo<'_>, event: &RequestEvent<'_>) {
        self.uses += 1;
        self.setbacks.on(request, event);
        match *event {
            RequestEvent::WaitBegan(_) => self.waiting.get_or_insert((0, Instant::now())).0 += 1,
            RequestEvent::WaitEnded => match &mut self.waiting {
                Some((count @ 2.., _)) => *count -= 1,
                _ => {
                    self.waited = self.waited();
                    self.waiting = None;
                }
            },
            RequestEvent::Retrying { rule, .. } => {
                let retries = &mut self.of_request(request).retries;
                *retries.entry(rule.to_string()).or_default() += 1;
            }
            RequestEvent::Observed { rule } => {
                let observed = &mut self.of_request(request).observed;
                *observed.entry(rule.to_string()).or_default() += 1;
            }
            RequestEvent::Resumed { .. } => self.of_request(request).resumed += 1,
            RequestEvent::BrokeOff(error) => {
                let totals = self.of_request(request);
                totals.broken += 1;
                totals.last_failure = Some(format!("its response broke off: {error}"));
            }
            RequestEvent::LeftUndelivered { id } if self.undelivered.len() < MAX_UNDELIVERED => {
                self.undelivered.push(id.to_owned());
            }
            RequestEvent::Finished(ending) => self.of_request(request).finish(request, ending),
            _ => {}
        }
    }
}

impl HostTotals {
    fn finish(&mut self, request: &RequestInfo<'_>, ending: Ending<'_>) {
        self.requests += 1;
        if std::mem::take(&mut self.is_suspicion) {
            self.unread_because = None;
        }
        if let Some(cause) = ending.cause {
            self.last_failure = Some(cause.to_owned());
        }
        match ending.outcome {
            Outcome::Direct => {}
            Outcome::Recovered => self.recovered += 1,
            Outcome::Failed => self.failed += 1,
            // Tools cancel healthy requests all the time, such as a watch that has seen enough.
            Outcome::Cancelled if request.counts.interventions == 0 => {}
            Outcome::Cancelled => {
                self.abandoned += 1;
                let took = ending.took.as_millis() as u64;
                self.abandoned_after_ms = self.abandoned_after_ms.max(took);
            }
            Outcome::GaveUp => {
                self.gave_up += 1;
                let reason = ending.gave_up.map_or("error", Reason::as_str);
                *self.give_ups.entry(reason.to_owned()).or_default() += 1;
            }
        }
    }

    pub fn had_trouble(&self) -> bool {
        let requests = self.recovered + self.gave_up + self.failed + self.abandoned;
        requests + self.resumed + self.broken > 0
            || !self.retries.is_empty()
            || !self.observed.is_empty()
    }

    /// Adds those of another upstream on the same host.
    pub fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        self.recovered += other.recovered;
        self.gave_up += other.gave_up;
        self.failed += other.failed;
        self.abandoned += other.abandoned;
        self.abandoned_after_ms = self.abandoned_after_ms.max(other.abandoned_after_ms);
        self.resumed += other.resumed;
        self.broken += other.broken;
        for (own, others) in [
            (&mut self.retries, other.retries),
            (&mut self.observed, other.observed),
            (&mut self.give_ups, other.give_ups),
        ] {
            for (name, count) in others {
                *own.entry(name).or_default() += count;
            }
        }
        self.last_failure = other.last_failure.or(self.last_failure.take());
        self.tunnelled |= other.tunnelled;
        self.refused_certificate |= other.refused_certificate;
        self.unread_because = other.unread_because.or(self.unread_because.take());
    }
}

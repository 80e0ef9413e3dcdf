//! Adds up one request's events, so that every subscriber is given the same figures.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::event::{Counts, Got, Outcome, RequestEvent, Wait, WaitCause};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub struct Tally {
    pub counts: Counts,
    waiting_since: Option<(WaitCause, Instant)>,
}

impl Tally {
    pub fn new(started: Instant) -> Self {
        Self {
            counts: Counts {
                id: None,
                started,
                attempts: 0,
                interventions: 0,
                waited: Duration::ZERO,
                last_wait: None,
                rule: None,
                server_delay: None,
                confirmed: false,
                body: 0,
                answered: None,
            },
            waiting_since: None,
        }
    }

    /// Counts an event, and returns whether it is worth publishing.
    #[inline]
    pub fn add(&mut self, event: &RequestEvent<'_>) -> bool {
        self.count(event);
        if self.counts.id.is_none() && !is_routine(event) {
            self.counts.id = Some(NEXT_ID.fetch_add(1, Relaxed));
        }
        self.counts.id.is_some()
            || matches!(
                event,
                RequestEvent::Finished(_) | RequestEvent::Copied(_) | RequestEvent::Stalled(_)
            )
    }

    #[inline]
    fn count(&mut self, event: &RequestEvent<'_>) {
        let counts = &mut self.counts;
        match event {
            RequestEvent::Received => counts.started = Instant::now(),
            RequestEvent::AttemptBegan { .. } => counts.attempts += 1,
            RequestEvent::Attempted {
                transient,
                server_delay,
                counts: is_attempt,
                ..
            } => {
                counts.server_delay = *server_delay;
                counts.attempts -= u32::from(!is_attempt);
                if let Some(rule) = *transient {
                    counts.rule = Some(rule.clone());
                }
            }
            RequestEvent::Retrying { rule, .. } => {
                counts.interventions += 1;
                counts.rule = Some((*rule).clone());
            }
            RequestEvent::WaitBegan(wait) => {
                counts.interventions += u32::from(matches!(
                    wait,
                    Wait::Held(_) | Wait::HeldUngated(_) | Wait::Paced(_)
                ));
                self.waiting_since = Some((wait.cause(), Instant::now()));
            }
            RequestEvent::WaitEnded => {
                let ended = self.waiting_since.take();
                counts.last_wait = ended.map(|(cause, since)| (cause, since.elapsed()));
                counts.waited += counts
                    .last_wait
                    .map_or(Duration::ZERO, |(_, length)| length);
            }
            RequestEvent::Hedged { won } => counts.interventions += u32::from(*won),
            RequestEvent::Confirmed(seen) => counts.confirmed = *seen,
            RequestEvent::Finished(ending) => {
                counts.answered = ending.status.map(|status| (status, ending.took))
            }
            _ => {}
        }
    }

    /// The outcome of a request whose client is given the upstream's own final response.
    pub fn outcome(&self, status: StatusCode) -> Outcome {
        match (self.counts.interventions, status.as_u16()) {
            (0, _) => Outcome::Direct,
            (_, ..400) => Outcome::Recovered,
            _ => Outcome::Failed,
        }
    }
}

/// Whether the event is one that a healthy request has too.
#[inline]
fn is_routine(event: &RequestEvent<'_>) -> bool {
    match event {
        RequestEvent::Received
        | RequestEvent::AttemptBegan { .. }
        | RequestEvent::Copied(_)
        | RequestEvent::Stalled(_) => true,
        RequestEvent::Attempted { got, transient, .. } => {
            matches!(got, Got::Response(..)) && transient.is_none()
        }
        RequestEvent::Finished(ending) => ending.outcome != Outcome::GaveUp,
        _ => false,
    }
}

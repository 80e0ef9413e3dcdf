//! The subscriber that sums up the whole life of the process, for the summary of `abide run`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::event::{Event, Outcome, RequestEvent, Subscriber};
use crate::policy::reason::Reason;

const MAX_UNDELIVERED: usize = 1_000;

#[derive(Default)]
pub struct Totals(Mutex<Sums>);

#[derive(Debug, Clone, Default)]
pub struct Sums {
    pub recovered: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub resumed: u64,
    pub broken: u64,
    pub waited: Duration,
    pub retries: BTreeMap<Arc<str>, u64>,
    pub give_ups: BTreeMap<&'static str, u64>,
    /// Why the latest request was given up, if abide had to say so itself.
    pub last_cause: Option<String>,
    /// The ids of the saved writes that this process could not deliver.
    pub undelivered: Vec<String>,
}

impl Totals {
    pub fn sums(&self) -> Sums {
        self.0.lock().clone()
    }
}

impl Subscriber for Totals {
    fn on(&self, event: Event<'_>) {
        let Event::Request(request, event) = event else {
            return;
        };
        if request.counts.id.is_none() {
            return;
        }
        let mut sums = self.0.lock();
        match *event {
            RequestEvent::Retrying { rule, .. } => {
                *sums.retries.entry(rule.clone()).or_default() += 1
            }
            RequestEvent::Resumed { .. } => sums.resumed += 1,
            RequestEvent::BrokeOff(_) => sums.broken += 1,
            RequestEvent::LeftUndelivered { id } if sums.undelivered.len() < MAX_UNDELIVERED => {
                sums.undelivered.push(id.to_owned());
            }
            RequestEvent::Finished(ending) => {
                sums.waited += request.counts.waited;
                if let Some(cause) = ending.cause {
                    sums.last_cause = Some(cause.to_owned());
                }
                match ending.outcome {
                    Outcome::Direct => {}
                    Outcome::Recovered => sums.recovered += 1,
                    Outcome::Failed => sums.failed += 1,
                    Outcome::Cancelled => sums.cancelled += 1,
                    Outcome::GaveUp => {
                        let reason = ending.gave_up.map_or("error", Reason::as_str);
                        *sums.give_ups.entry(reason).or_default() += 1;
                    }
                }
            }
            _ => {}
        }
    }
}

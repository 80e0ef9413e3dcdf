//! Retries and failures over the last ten minutes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

pub const SLOT: Duration = Duration::from_secs(10);
const SLOTS: usize = 60;

#[derive(Debug, Serialize)]
pub struct RetrySeries {
    pub upstream: Arc<str>,
    pub rule: Arc<str>,
    /// One per slot, oldest first.
    pub counts: Vec<u32>,
}

pub struct Rates {
    opened: Instant,
    /// Those in which something happened, oldest first.
    slots: VecDeque<Slot>,
}

#[derive(Default)]
struct Slot {
    number: u64,
    /// By upstream and rule.
    retries: BTreeMap<(Arc<str>, Arc<str>), u32>,
    failures: u64,
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            opened: Instant::now(),
            slots: VecDeque::new(),
        }
    }
}

impl Rates {
    fn now(&self) -> u64 {
        self.opened.elapsed().as_secs() / SLOT.as_secs()
    }

    fn current(&mut self) -> &mut Slot {
        let number = self.now();
        if self.slots.back().is_none_or(|slot| slot.number < number) {
            self.slots
                .retain(|slot| number - slot.number < SLOTS as u64);
            self.slots.push_back(Slot {
                number,
                ..Slot::default()
            });
        }
        let last = self.slots.len() - 1;
        &mut self.slots[last]
    }

    /// Each with its age in slots.
    fn recent(&self) -> impl Iterator<Item = (usize, &Slot)> {
        let now = self.now();
        let aged = self
            .slots
            .iter()
            .map(move |slot| ((now - slot.number) as usize, slot));
        aged.filter(|(age, _)| *age < SLOTS)
    }

    pub fn count_retry(&mut self, upstream: &Arc<str>, rule: &Arc<str>) {
        let key = (upstream.clone(), rule.clone());
        *self.current().retries.entry(key).or_default() += 1;
    }

    pub fn count_failure(&mut self) {
        self.current().failures += 1;
    }

    pub fn failures(&self) -> u64 {
        self.recent().map(|(_, slot)| slot.failures).sum()
    }

    pub fn retries(&self) -> Vec<RetrySeries> {
        let mut series = BTreeMap::<_, Vec<u32>>::new();
        for (age, slot) in self.recent() {
            for (key, count) in &slot.retries {
                let counts = series.entry(key.clone()).or_insert_with(|| vec![0; SLOTS]);
                counts[SLOTS - 1 - age] = *count;
            }
        }
        let named = |((upstream, rule), counts)| RetrySeries {
            upstream,
            rule,
            counts,
        };
        series.into_iter().map(named).collect()
    }
}

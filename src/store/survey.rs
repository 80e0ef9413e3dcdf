//! The state of every saved write, for someone who asks again and again. Each file is checked only once.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use super::summary::{self, WriteSummary};
use super::writes::Store;

/// The files that are not checked in this time are judged by their heads, and checked in a later round.
const CHECKING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Survey {
    checked: HashMap<String, Checked>,
}

struct Checked {
    version: (u64, Option<SystemTime>),
    summary: WriteSummary,
}

impl Survey {
    /// Newest first.
    pub fn run(&mut self, store: &Store) -> Vec<WriteSummary> {
        let began = Instant::now();
        let mut earlier = std::mem::take(&mut self.checked);
        let mut later_writes = HashSet::new();
        let mut summaries = Vec::new();
        for listing in store.list().unwrap_or_default().into_iter().rev() {
            let version = (listing.size, listing.modified);
            let known = earlier
                .remove(&listing.id)
                .filter(|known| known.version == version);
            let is_checked =
                known.is_some() || !listing.in_flight && began.elapsed() < CHECKING_TIME;
            let read = || summary::read(store, &listing, is_checked);
            let Some(mut summary) = known.map(|known| known.summary).or_else(read) else {
                continue;
            };
            if is_checked {
                let summary = summary.clone();
                self.checked
                    .insert(listing.id.clone(), Checked { version, summary });
            }
            let mut has_later = false;
            for endpoint in &summary.endpoints {
                has_later |= !later_writes.insert((endpoint.clone(), summary.path.clone()));
            }
            summary.set_state(&listing, || has_later || store.is_overtaken(&listing.id));
            summaries.push(summary);
        }
        summaries
    }
}

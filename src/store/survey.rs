//! The state of every saved write, for someone who asks again and again. Each file is checked only once.

use std::collections::{HashMap, HashSet};
use std::io;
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
        self.summarize(store, CHECKING_TIME).unwrap_or_default()
    }

    /// Newest first, with every file checked, however long that takes.
    pub fn once(store: &Store) -> io::Result<Vec<WriteSummary>> {
        Self::default().summarize(store, Duration::MAX)
    }

    fn summarize(&mut self, store: &Store, checking: Duration) -> io::Result<Vec<WriteSummary>> {
        let began = Instant::now();
        let mut earlier = std::mem::take(&mut self.checked);
        let mut later_writes = HashSet::new();
        let mut summaries = Vec::new();
        for listing in store.list()?.into_iter().rev() {
            let version = (listing.size, listing.modified);
            let known = earlier
                .remove(&listing.id)
                .filter(|known| known.version == version);
            let is_checked = known.is_some() || !listing.in_flight && began.elapsed() < checking;
            let read = || summary::read(store, &listing, is_checked);
            let Some(mut summary) = known.map(|known| known.summary).or_else(read) else {
                continue;
            };
            if is_checked {
                let summary = summary.clone();
                self.checked
                    .insert(listing.id.clone(), Checked { version, summary });
            }
            let is_overtaken = store.is_overtaken(&listing.id);
            let mut is_replaced = is_overtaken;
            for resource in &summary.resources {
                is_replaced |= later_writes.contains(resource);
                if !is_overtaken {
                    later_writes.insert(resource.clone());
                }
            }
            summary.set_state(&listing, is_replaced);
            summaries.push(summary);
        }
        Ok(summaries)
    }
}

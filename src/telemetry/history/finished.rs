//! The requests that have ended. When there are too many, the oldest of the commonest kind goes, so that a rare
//! failure stays in sight among thousands of recoveries.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::entry::Entry;

const MAX_KEPT: usize = 300;

#[derive(Default)]
pub struct Finished {
    /// Those that ended alike, oldest first, each with its place in the order of ending.
    groups: Vec<VecDeque<(u64, Box<Entry>)>>,
    added: u64,
}

fn ended_alike(a: &Entry, b: &Entry) -> bool {
    let ending = |entry: &Entry| {
        let end = entry.end.as_ref()?;
        Some((end.outcome, end.status, end.reason))
    };
    a.destination() == b.destination() && ending(a) == ending(b)
}

impl Finished {
    pub fn add(&mut self, entry: Box<Entry>) {
        if self.groups.iter().map(VecDeque::len).sum::<usize>() >= MAX_KEPT {
            let groups = self.groups.iter_mut();
            if let Some(largest) = groups.max_by_key(|group| (group.len(), Reverse(group[0].0))) {
                largest.pop_front();
            }
            self.groups.retain(|group| !group.is_empty());
        }
        self.added += 1;
        let mut groups = self.groups.iter_mut();
        match groups.find(|group| ended_alike(&group[0].1, &entry)) {
            Some(group) => group.push_back((self.added, entry)),
            None => self.groups.push([(self.added, entry)].into()),
        }
    }

    /// Takes an entry out to be changed.
    pub fn remove(&mut self, id: u64) -> Option<Box<Entry>> {
        let (_, entry) = self.groups.iter_mut().find_map(|group| {
            let index = group.iter().rposition(|(_, entry)| entry.id == id)?;
            group.remove(index)
        })?;
        self.groups.retain(|group| !group.is_empty());
        Some(entry)
    }

    pub fn newest_first(&self) -> Vec<&Entry> {
        let mut all: Vec<_> = self.groups.iter().flatten().collect();
        all.sort_unstable_by_key(|(place, _)| Reverse(*place));
        all.into_iter().map(|(_, entry)| &**entry).collect()
    }
}

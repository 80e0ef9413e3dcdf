//! The things that recent writes made.
//!
//! A thing is known by the digests of its names and its URL, and each digest is at one of three stages. It is *new*
//! once a write has made it, *confirmed* once a later call has shown that it exists, and *deleted* after a delete. A
//! creation makes it new again, whereas an update leaves a confirmed thing confirmed.
//!
//! A deleted thing is never recalled. A confirmed one is recalled only for errors other than a "not found" to a read or
//! a delete: tools read a new bucket's dozen absent settings, but a role that IAM shows may still be unknown to Lambda.
//!
//! The table has two generations. When the newer is full the older is dropped, so it holds at most twice
//! `GENERATION` digests, in about 2 MiB, and always the latest `GENERATION`.

use std::collections::HashMap;
use std::time::Instant;

use super::after::{Place, Recalled, Sighting};
use super::change::{Change, Mark};
use super::mention::Mentions;
use super::names;

/// As many as fit a hash table of 32,768 slots.
pub(super) const GENERATION: usize = 28_672;

#[derive(Debug, Default)]
pub struct Memory {
    newer: HashMap<u64, Thing>,
    older: HashMap<u64, Thing>,
    last_write: Option<Instant>,
    last_delete: Option<Instant>,
}

#[derive(Debug, Clone, Copy)]
struct Thing {
    /// When it was last written or deleted.
    at: Instant,
    host: u32,
    stage: Stage,
    is_minted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Confirmed,
    Deleted,
}

impl Memory {
    pub fn note(&mut self, change: &Change, now: Instant) {
        for &(digest, mark) in &change.marks {
            let known = self.newer.get_mut(&digest).or(self.older.get_mut(&digest));
            let stage = match (mark, known) {
                (Mark::Used, Some(thing)) if thing.stage == Stage::New => {
                    thing.stage = Stage::Confirmed;
                    continue;
                }
                (Mark::Used, _) => continue,
                (Mark::Written, Some(thing)) if thing.stage == Stage::Confirmed => Stage::Confirmed,
                (Mark::Created | Mark::Minted | Mark::Written, _) => Stage::New,
                (Mark::Deleted, _) => Stage::Deleted,
            };
            self.last_write = Some(now);
            if stage == Stage::Deleted {
                self.last_delete = Some(now);
            }
            if self.newer.len() >= GENERATION {
                std::mem::swap(&mut self.newer, &mut self.older);
                self.newer.clear();
            }
            let thing = Thing {
                at: now,
                host: change.host,
                stage,
                is_minted: mark == Mark::Minted,
            };
            self.newer.insert(digest, thing);
        }
    }

    /// When anything was last made, changed or deleted.
    pub fn last_write(&self) -> Option<Instant> {
        self.last_write
    }

    pub fn recall(&self, mentions: Mentions, now: Instant) -> Recalled {
        let age = |at| now.saturating_duration_since(at);
        let mut known = Vec::new();
        for mention in mentions.list {
            let found = self
                .newer
                .get(&mention.digest)
                .or(self.older.get(&mention.digest));
            let Some(&thing) = found else { continue };
            let is_same_host = thing.host == mentions.host;
            let is_meant = match mention.place {
                Place::Url => !mention.needs_minted || (thing.is_minted && is_same_host),
                _ => is_same_host || !names::is_common(&mention.name),
            };
            if is_meant {
                let (name, place) = (mention.name, mention.place);
                known.push((
                    thing,
                    Sighting {
                        name,
                        place,
                        age: age(thing.at),
                        is_same_host,
                    },
                ));
            }
        }
        let deleted = known
            .iter()
            .filter(|(thing, _)| thing.stage == Stage::Deleted);
        let last_deleted = deleted.map(|(thing, _)| thing.at).max();
        let is_any_known = known.iter().any(|(_, own)| own.place != Place::Credential);
        known.retain(|(thing, sighting)| match thing.stage {
            Stage::Deleted => false,
            _ if !mentions.found_nothing => true,
            Stage::Confirmed => false,
            // What lay in a bucket went with it.
            Stage::New => sighting.place == Place::Credential || last_deleted <= Some(thing.at),
        });
        Recalled {
            is_expected: mentions.found_nothing && is_any_known && known.is_empty(),
            sightings: known.into_iter().map(|(_, sighting)| sighting).collect(),
            since_delete: self.last_delete.map(age),
        }
    }

    #[cfg(test)]
    pub(super) fn slots(&self) -> usize {
        self.newer.capacity() + self.older.capacity()
    }
}

//! Which of a throttled caller's requests wait in its line.
//!
//! At first all do, since most limits count all of a caller's requests. But a limit may be for one path, as for a search
//! or one model. Its requests would be the oldest for ever, and starve the rest. So when the line has been refused
//! twice more and no new kind of path was among those refusals, the kinds that have never been throttled pass it by. If
//! one of them is throttled after all, it joins the line, and the count begins again.

/// A limit that has met more kinds of path than this is taken to be for all of them.
const MAX_KINDS: usize = 8;
const REFUSALS_TO_NARROW: u32 = 2;

#[derive(Debug)]
pub struct Scope {
    /// The kinds of path that have been throttled. It stops growing at one more than `MAX_KINDS`.
    kinds: Vec<u64>,
    /// How many requests that waited in the line have been throttled since `kinds` last grew.
    refusals: u32,
}

impl Scope {
    pub fn new(kind: u64) -> Self {
        Self {
            kinds: vec![kind],
            refusals: 0,
        }
    }

    pub fn is_narrow(&self) -> bool {
        self.refusals >= REFUSALS_TO_NARROW && self.kinds.len() <= MAX_KINDS
    }

    pub fn covers(&self, kind: u64) -> bool {
        !self.is_narrow() || self.kinds.contains(&kind)
    }

    pub fn throttled(&mut self, kind: u64, was_in_line: bool) {
        if self.kinds.contains(&kind) {
            self.refusals = self.refusals.saturating_add(was_in_line.into());
        } else if self.kinds.len() <= MAX_KINDS {
            self.kinds.push(kind);
            self.refusals = 0;
        }
    }
}

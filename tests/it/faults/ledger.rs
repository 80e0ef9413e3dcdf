//! What the clients and the upstream wrote down. All times come from one monotonic clock.

use std::time::Instant;

use super::script::{Conduct, Fault, Kind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Digest {
    length: usize,
    checksum: u32,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            length: bytes.len(),
            checksum: crc32fast::hash(bytes),
        }
    }

    pub fn is_shorter_than(self, other: Self) -> bool {
        self.length < other.length
    }
}

/// One request, as its client saw it.
#[derive(Debug, Clone)]
pub struct Call {
    pub id: usize,
    pub kind: Kind,
    pub conduct: Conduct,
    pub body: Digest,
    /// Before the first byte was sent.
    pub began: Instant,
    /// After the outcome was seen.
    pub ended: Instant,
    pub outcome: Outcome,
}

impl Call {
    pub fn reply(&self) -> Option<&Reply> {
        match &self.outcome {
            Outcome::Answered(reply) => Some(reply),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Outcome {
    Answered(Reply),
    Unanswered(std::io::ErrorKind),
    /// The client hung up, and then saw abide close the connection. So abide knew by `Call::ended`.
    SeenToLeave,
    /// The client left without a way to learn when abide noticed.
    Left,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub author: Author,
    /// Absent if the body visibly broke off.
    pub body: Option<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Author {
    Abide,
    /// The attempt with this serial number.
    Upstream(u64),
    Unknown,
}

/// One attempt, as the upstream saw it.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub id: usize,
    pub serial: u64,
    /// Before anything was done about it.
    pub arrived: Instant,
    /// Absent unless the body was read to a proper end.
    pub body: Option<Digest>,
    pub fault: Fault,
    /// The status and the whole body, even if the fault sends only a part.
    pub response: Option<(u16, Digest)>,
}

impl Attempt {
    pub fn ran(&self) -> bool {
        self.body.is_some() && self.fault.runs()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub from: Instant,
    pub to: Instant,
}

/// What abide holds on to. With no traffic, it must all be as it was at the start.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Holdings {
    pub waiting: i64,
    pub memory_bytes: i64,
    pub disk_bytes: i64,
    pub descriptors: usize,
    pub spool_files: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    /// In order of id.
    pub calls: Vec<Call>,
    /// In order of id, and then of arrival.
    pub attempts: Vec<Attempt>,
    /// While an endpoint was cutting its connections.
    pub stops: Vec<Span>,
    /// While no endpoint was listening.
    pub outages: Vec<Span>,
    pub reloads: usize,
    pub before: Holdings,
    pub after: Holdings,
    /// abide's resident bytes, at even steps through the requests. Empty unless memory is watched.
    pub memory: Vec<u64>,
}

impl Ledger {
    pub fn attempts_of(&self, id: usize) -> &[Attempt] {
        let from = |id| self.attempts.partition_point(|attempt| attempt.id < id);
        &self.attempts[from(id)..from(id + 1)]
    }

    pub fn met_a_stop(&self, call: &Call) -> bool {
        self.stops
            .iter()
            .any(|stop| stop.from <= call.ended && call.began <= stop.to)
    }

    /// The medians of the second and the last quarter. The first is left for pools and heaps to fill.
    pub fn memory_trend(&self) -> Option<(u64, u64)> {
        let quarter = self.memory.len() / 4;
        let median = |samples: &[u64]| {
            let mut sorted = samples.to_vec();
            sorted.sort_unstable();
            sorted.get(quarter / 2).copied()
        };
        median(&self.memory[quarter..2 * quarter])
            .zip(median(&self.memory[self.memory.len() - quarter..]))
    }
}

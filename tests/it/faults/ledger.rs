//! What the clients and the upstream wrote down. All times come from one monotonic clock.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;

use super::download::RangeHandling;
use super::path::Path;
use super::script::{Conduct, Fault, Kind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Digest {
    pub length: usize,
    hash: u64,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        // This SHA-256 is in assembly, so it is fast in a debug build too.
        let suite = TLS13_AES_128_GCM_SHA256.tls13().unwrap();
        let hash = suite.common.hash_provider.hash(bytes);
        Self {
            length: bytes.len(),
            hash: u64::from_be_bytes(*hash.as_ref().first_chunk().unwrap()),
        }
    }

    /// Whether it is the digest of `bytes`, or of their beginning.
    pub fn begins(self, bytes: &[u8]) -> bool {
        bytes.get(..self.length).map(Self::of) == Some(self)
    }
}

/// One request, as its client saw it.
#[derive(Debug, Clone)]
pub struct Call {
    pub id: usize,
    pub kind: Kind,
    pub conduct: Conduct,
    pub path: Path,
    pub saved: bool,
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
    Unanswered(ErrorKind),
    /// The client hung up, and then saw abide close the connection. So abide knew by `Call::ended`.
    SeenToLeave,
    /// The client left without a way to learn when abide noticed.
    Left,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub author: Author,
    /// As much as arrived.
    pub body: Digest,
    /// False if the body visibly broke off.
    pub whole: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Author {
    Abide,
    /// The attempt with this serial number.
    Upstream(u64),
    Unknown,
}

impl Author {
    /// `header` looks one up in a response.
    pub fn of<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        match header("attempt").map(str::parse) {
            Some(Ok(serial)) => Self::Upstream(serial),
            None if header("proxy-status").is_some() => Self::Abide,
            _ => Self::Unknown,
        }
    }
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
    /// What the upstream did with the range, if abide asked for one that was not the client's.
    pub resume: Option<RangeHandling>,
    /// The status and the whole body, even if the fault sends only a part. The body is a view of shared
    /// bytes, from which the checker takes the digest of as much as the client got.
    pub response: Option<(u16, Bytes)>,
}

impl Attempt {
    pub fn ran(&self) -> bool {
        self.body.is_some() && self.fault.runs()
    }

    pub fn was_accepted(&self) -> bool {
        self.ran() && matches!(self.response, Some((200, _)))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub from: Instant,
    pub to: Instant,
}

impl Span {
    pub fn since(from: Instant) -> Self {
        Self {
            from,
            to: Instant::now(),
        }
    }

    pub fn overlaps(&self, call: &Call) -> bool {
        self.from <= call.ended && call.began <= self.to
    }
}

/// One SIGTERM.
#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    /// From before the signal until no client had a connection to the process.
    pub span: Span,
    pub grace: Duration,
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
    /// While an endpoint was not listening.
    pub downtimes: Vec<Span>,
    /// While no endpoint was listening.
    pub outages: Vec<Span>,
    /// While an endpoint was resetting an HTTP/2 connection, and so every stream in it.
    pub crashes: Vec<Span>,
    pub shutdowns: Vec<Shutdown>,
    /// The body of each write that was on disk at the end, by id. Absent if the file is damaged.
    pub undelivered: HashMap<usize, Option<Digest>>,
    pub reloads: usize,
    pub before: Holdings,
    pub after: Holdings,
    /// What the descriptors of `after` were.
    pub open_files: Vec<String>,
    /// The last process's resident bytes, at even steps through the requests. Empty unless memory is watched.
    pub memory: Vec<u64>,
}

impl Ledger {
    pub fn attempts_of(&self, id: usize) -> &[Attempt] {
        let from = |id| self.attempts.partition_point(|attempt| attempt.id < id);
        &self.attempts[from(id)..from(id + 1)]
    }

    /// Whether a connection that carried one of its attempts may have been cut under it.
    pub fn met_a_stop(&self, call: &Call) -> bool {
        let met = |spans: &[Span]| spans.iter().any(|span| span.overlaps(call));
        met(&self.stops) || call.path.back.http2 && met(&self.crashes)
    }

    pub fn is_at_rest(&self) -> bool {
        // The first count can include a file that abide had open for a moment as it started.
        let descriptors = self.after.descriptors.max(self.before.descriptors);
        self.before
            == Holdings {
                descriptors,
                ..self.after
            }
    }

    pub fn met_a_shutdown(&self, call: &Call) -> bool {
        let mut shutdowns = self.shutdowns.iter();
        shutdowns.any(|shutdown| shutdown.span.overlaps(call))
    }

    pub fn outlasted_a_grace(&self, call: &Call) -> bool {
        self.shutdowns
            .iter()
            .any(|Shutdown { span, grace }| span.overlaps(call) && call.ended >= span.from + *grace)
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

//! Errors that wait to be read. However fast they come, it stays bounded and keeps their count.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::exchange::Exchange;

/// Up to this many, each error is read. Beyond it, one that looks like a waiting one takes its place.
const MAX_READ_SINGLY: usize = 32;
/// More kinds than this would push one another out of the table anyway.
const MAX_WAITING: usize = 256;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Backlog {
    /// Oldest first.
    waiting: VecDeque<Unread>,
    bytes: usize,
}

pub struct Unread {
    pub exchange: Arc<Exchange>,
    /// How many errors it stands for.
    pub count: u64,
    shape: u64,
}

impl Unread {
    pub fn new(exchange: &Arc<Exchange>) -> Self {
        Self {
            exchange: exchange.clone(),
            count: 1,
            shape: shape(exchange),
        }
    }
}

/// A quick guess at the error's kind: a hash of all its words that have no digit.
fn shape(exchange: &Exchange) -> u64 {
    let mut hasher = DefaultHasher::new();
    let request = exchange.request.expose();
    (exchange.role, &exchange.rule, &request.method).hash(&mut hasher);
    (&exchange.config.name, exchange.url.authority.as_str()).hash(&mut hasher);
    let fields = &exchange.response.fields;
    (exchange.response.status, fields.get("grpc-status")).hash(&mut hasher);
    let grpc_message = fields.get("grpc-message").unwrap_or_default();
    for text in [request.uri.path().as_bytes(), grpc_message, &exchange.body] {
        let words =
            text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && *byte != b'-');
        for word in words.filter(|word| !word.is_empty() && !word.iter().any(u8::is_ascii_digit)) {
            word.hash(&mut hasher);
        }
    }
    hasher.finish()
}

impl Backlog {
    pub fn push(&mut self, mut unread: Unread) {
        let is_busy = self.waiting.len() >= MAX_READ_SINGLY || self.bytes >= MAX_BYTES / 2;
        let is_like = |other: &Unread| other.shape == unread.shape;
        if is_busy && let Some(index) = self.waiting.iter().rposition(is_like) {
            unread.count += self.remove(index).map_or(0, |earlier| earlier.count);
        }
        self.bytes += unread.exchange.size();
        self.waiting.push_back(unread);
        while self.waiting.len() > MAX_WAITING || self.bytes > MAX_BYTES && self.waiting.len() > 1 {
            self.remove(self.least_missed());
        }
    }

    /// Which error to drop: the oldest with the same host and status as the newest, so that a flood of one kind does not
    /// push out a rare one.
    fn least_missed(&self) -> usize {
        let source = |unread: &'_ Unread| {
            let exchange = &unread.exchange;
            (
                exchange.role,
                exchange.response.status,
                exchange.url.authority.clone(),
            )
        };
        let newest = self.waiting.back().map(source);
        let mut earlier = self.waiting.iter().take(self.waiting.len() - 1);
        earlier
            .position(|unread| Some(source(unread)) == newest)
            .unwrap_or(0)
    }

    fn remove(&mut self, index: usize) -> Option<Unread> {
        let unread = self.waiting.remove(index)?;
        self.bytes -= unread.exchange.size();
        Some(unread)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn take_all(&mut self) -> VecDeque<Unread> {
        std::mem::take(self).waiting
    }
}

//! The lock and the clock around `policy::context::Memory`.

use std::hash::RandomState;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use http::Method;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config;
use crate::policy::context::{Change, Digester, Memory, Mentions, Recalled};
use crate::policy::matcher::{RequestView, ResponseView};

/// The one memory of all upstreams and workers.
pub struct RecentWrites {
    digester: Digester,
    memory: Mutex<Memory>,
    /// How far back any rule looks, in milliseconds. While it is zero, nothing is remembered.
    span: AtomicU64,
    /// Whether the last write may be within that span. Only then is a read looked at.
    is_fresh: AtomicBool,
}

impl Default for RecentWrites {
    fn default() -> Self {
        Self {
            digester: Digester(RandomState::new()),
            memory: Mutex::default(),
            span: AtomicU64::new(0),
            is_fresh: AtomicBool::new(false),
        }
    }
}

impl RecentWrites {
    /// Remembers every upstream's writes from now on, if this one's rules ask about them.
    pub fn keep_for(&self, upstream: &config::Upstream) {
        self.span
            .fetch_max(upstream.looks_back.as_millis() as u64, Relaxed);
    }

    pub fn is_fresh(&self) -> bool {
        self.is_fresh.load(Relaxed)
    }

    /// Whether a request that has succeeded needs to be noted.
    #[inline]
    pub fn wants(&self, method: &Method) -> bool {
        if method.is_safe() {
            self.is_fresh()
        } else {
            self.span.load(Relaxed) > 0
        }
    }

    pub fn recall(&self, request: &RequestView<'_>, response: &ResponseView<'_>) -> Recalled {
        let mentions = Mentions::of(request, response, &self.digester);
        self.memory
            .lock()
            .recall(mentions, Instant::now().into_std())
    }

    pub fn note(&self, request: &RequestView<'_>, response: &ResponseView<'_>) {
        let change = Change::of(request, response, &self.digester);
        let now = Instant::now().into_std();
        let mut memory = self.memory.lock();
        memory.note(&change, now);
        let age = memory
            .last_write()
            .map(|at| now.saturating_duration_since(at));
        let is_fresh = age.is_some_and(|age| age.as_millis() as u64 <= self.span.load(Relaxed));
        self.is_fresh.store(is_fresh, Relaxed);
    }
}

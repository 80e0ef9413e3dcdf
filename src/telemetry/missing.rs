//! Notices when a tool answers a 404 by creating the thing. That 404 was a question, and no cause of a failure.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Method;
use parking_lot::Mutex;

use super::event::RequestInfo;
use super::exchange::Exchange;
use crate::config::BaseUrl;
use crate::learn::path;

const MAX_AWAITED: usize = 256;

#[derive(Default)]
pub struct Missing {
    /// Whether there are `things`. While there are none, a write takes no lock.
    has_any: AtomicBool,
    things: Mutex<VecDeque<Thing>>,
}

struct Thing {
    upstream: Arc<str>,
    host: Option<BaseUrl>,
    path: String,
    created: Arc<AtomicBool>,
}

impl Missing {
    pub fn note_error(&self, request: &RequestInfo<'_>, exchange: &Exchange) {
        let Some(created) = &exchange.created else {
            return;
        };
        let mut things = self.things.lock();
        things.truncate(MAX_AWAITED - 1);
        things.push_front(Thing {
            upstream: request.upstream.clone(),
            host: request.host.cloned(),
            path: exchange.request.expose().uri.path().to_owned(),
            created: created.clone(),
        });
        self.has_any.store(true, Relaxed);
    }

    #[inline]
    pub fn note_success(&self, request: &RequestInfo<'_>) {
        let head = request.head;
        if !self.has_any.load(Relaxed) || head.method.is_safe() || head.method == Method::DELETE {
            return;
        }
        let mut things = self.things.lock();
        things.retain(|thing| {
            let is_made = (&thing.upstream, thing.host.as_ref())
                == (request.upstream, request.host)
                && head.path_satisfies(|written| {
                    path::places_of_creation(&thing.path)
                        .any(|place| place == path::place_written(written))
                });
            thing.created.store(is_made, Relaxed);
            !is_made
        });
        self.has_any.store(!things.is_empty(), Relaxed);
    }
}

//! What a request asks of a gate, and what it is given.

use std::time::Instant;

/// What a request would like of its endpoint.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wish {
    /// The endpoint that has just failed it.
    pub avoid: Option<u64>,
    pub is_write: bool,
}

/// The right to make one attempt. It counts toward `max_concurrent` until it is given back.
#[derive(Debug)]
pub struct Grant<E> {
    pub endpoint_id: u64,
    pub endpoint: E,
    /// Whether this is the one attempt that a held endpoint is allowed.
    pub is_trial: bool,
    /// Present if the gate has several endpoints, whose attempts it compares.
    pub timed: Option<Timed>,
}

#[derive(Debug, Clone, Copy)]
pub struct Timed {
    /// The position of the endpoint's URL in the configuration.
    pub url_index: usize,
    pub(super) began: Instant,
    pub(super) is_write: bool,
}

//! What the layers pass outward.

use std::sync::Arc;

use tokio::time::Instant;

use super::problem::Problem;
use crate::policy::judge::{Judgement, Transient};
use crate::policy::reason::Reason;
use crate::upstream::{Endpoint, Failure, Response};

/// The upstream's response that the client is to be given. Without one there is a `Problem`.
pub struct Answer {
    pub response: Box<Response>,
    pub endpoint: Arc<Endpoint>,
    /// The rule that matched it.
    pub rule: Option<Arc<str>>,
    /// Present if it is passed on only because abide has stopped trying.
    pub gave_up: Option<Reason>,
    /// abide's own account of that, where the response does not explain it.
    pub cause: Option<Box<str>>,
    /// Whether an earlier attempt may have run and not been answered.
    pub in_doubt: bool,
}

/// A response, and what the rules make of it.
pub struct Judged {
    pub response: Box<Response>,
    pub judgement: Judgement,
}

/// What came of an attempt that passed the gate.
pub struct Attempted {
    pub endpoint: Arc<Endpoint>,
    pub endpoint_id: u64,
    pub began: Instant,
    pub result: Result<Judged, Failure>,
}

/// An attempt that was ended from outside. No other follows it.
pub enum Interrupted {
    /// Before anything was sent.
    Unsent(Reason),
    /// After its request had gone out.
    Abandoned(Failure, Reason),
    /// For a cause that is no failure of the upstream's.
    Refused(Problem),
}

impl Judged {
    pub fn transient(&self) -> Option<&Transient> {
        match &self.judgement {
            Judgement::Transient(transient) => Some(transient),
            Judgement::Final(_) => None,
        }
    }
}

impl Answer {
    pub fn new(response: Box<Response>, endpoint: Arc<Endpoint>) -> Self {
        Self {
            response,
            endpoint,
            rule: None,
            gave_up: None,
            cause: None,
            in_doubt: false,
        }
    }
}

//! What the endpoints share, whatever the protocol: the answer to each attempt, and the upstream's half of the ledger.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::faults::download::{RangeHandling, Response};
use crate::faults::ledger::{Attempt, Digest, Span};
use crate::faults::script::{Fault, Framing, Move, Script, id_in};
use crate::harness::Message;

pub struct Service {
    pub script: Script,
    pub attempts: Mutex<Vec<Attempt>>,
    pub crashes: Mutex<Vec<Span>>,
    serials: AtomicU64,
}

/// An attempt whose head has arrived.
pub struct Turn {
    pub next: Move,
    pub response: Option<Response>,
    id: usize,
    serial: u64,
    resume: Option<RangeHandling>,
}

impl Service {
    pub fn new(script: Script) -> Arc<Self> {
        Arc::new(Self {
            script,
            attempts: Mutex::default(),
            crashes: Mutex::default(),
            serials: AtomicU64::new(0),
        })
    }

    /// `None` for a readiness probe.
    pub fn begin(&self, request: &Message) -> Option<Turn> {
        let plan = self.script.plan(id_in(&request.target)?);
        let serial = self.serials.fetch_add(1, Relaxed);
        let next = self.script.next_move(&plan);
        let resume = plan
            .download
            .as_ref()
            .filter(|download| download.is_resumed_by(request))
            .map(|_| next.range_handling);
        let mut response = status(next.fault).map(|status| match &plan.download {
            Some(download) if status == 200 => {
                let handling = resume.unwrap_or(RangeHandling::Honours);
                download.respond(request, next.earlier, handling)
            }
            _ => Response {
                status,
                headers: Vec::new(),
                body: next.body.clone(),
            },
        });
        if let Some(Response { headers, body, .. }) = &mut response {
            headers.push(("attempt", serial.to_string()));
            if let Fault::Throttled(delay) = next.fault {
                headers.push(("retry-after-ms", delay.to_string()));
            }
            if next.framing == Framing::Sized {
                headers.push(("content-length", body.len().to_string()));
            }
        }
        Some(Turn {
            next,
            response,
            id: plan.id,
            serial,
            resume,
        })
    }

    /// `body` is the request's, if it was read to a proper end. Nothing may be answered before this.
    pub fn record(&self, turn: &Turn, body: Option<&[u8]>) {
        let attempt = Attempt {
            id: turn.id,
            serial: turn.serial,
            arrived: Instant::now(),
            body: body.map(Digest::of),
            fault: turn.next.fault,
            resume: turn.resume,
            response: turn
                .response
                .as_ref()
                .map(|response| (response.status, response.body.clone())),
        };
        self.attempts.lock().unwrap().push(attempt);
    }
}

impl Turn {
    /// How many of the bytes go out, if the fault cuts them short. The worst cut leaves out only the last
    /// byte, or the mark of the end.
    pub fn cut(&self, length: usize) -> usize {
        let most = length - usize::from(self.next.framing == Framing::Sized);
        (most as f64 * self.next.share) as usize
    }
}

fn status(fault: Fault) -> Option<u16> {
    match fault {
        Fault::None | Fault::GoAway | Fault::Truncated | Fault::StalledBody => Some(200),
        Fault::WarmingUp => Some(400),
        Fault::Permanent => Some(404),
        Fault::Locked => Some(423),
        Fault::Throttled(_) | Fault::ThrottledEarly => Some(429),
        Fault::TruncatedError => Some(500),
        Fault::Unavailable => Some(503),
        Fault::ResetEarly
        | Fault::Reset
        | Fault::Crash
        | Fault::Close
        | Fault::Stall
        | Fault::Garbage => None,
    }
}

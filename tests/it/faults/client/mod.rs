//! The clients, each of which follows one plan at a time.

mod http1;
mod http2;
mod pool;

use std::io::ErrorKind;
use std::time::Instant;

pub use self::pool::Connections;
use super::ledger::{Call, Digest, Outcome};
use super::script::Script;

pub fn call(script: &Script, connections: &Connections, id: usize) -> Call {
    let plan = script.plan(id);
    let began = Instant::now();
    let followed = if plan.path.front.http2 {
        http2::follow(script, connections, &plan)
    } else {
        http1::follow(script, connections, &plan)
    };
    let ended = Instant::now();
    script.abandon(id);
    Call {
        id,
        kind: plan.kind,
        conduct: plan.conduct,
        path: plan.path,
        saved: plan.saved,
        body: Digest::of(&plan.body),
        began,
        ended,
        outcome: followed.unwrap_or_else(|error| match error.kind() {
            // This is how a socket's timeout shows.
            ErrorKind::WouldBlock => Outcome::Unanswered(ErrorKind::TimedOut),
            kind => Outcome::Unanswered(kind),
        }),
    }
}

//! The few lines that abide adds to the command's own output.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::output::{self, count};
use crate::server::Server;
use crate::telemetry::journal::StepKind;
use crate::telemetry::{human, printable};

const POLL: Duration = Duration::from_millis(100);
/// A shorter wait is over before anyone wonders.
const NOTICEABLE: Duration = Duration::from_millis(300);
const REPEAT: Duration = Duration::from_secs(30);
/// However many requests wait, and for however many reasons.
const LEAST_GAP: Duration = Duration::from_secs(2);

pub fn say(text: impl AsRef<str>) {
    output::note(format_args!("abide: {}", printable(text.as_ref())));
}

#[derive(Default)]
pub struct Commentary {
    /// When each cause was last mentioned.
    said: HashMap<String, Instant>,
}

impl Commentary {
    pub async fn follow(mut self, server: Arc<Server>) {
        loop {
            let spoke = self.remark(&server).map(say).is_some();
            sleep(if spoke { LEAST_GAP } else { POLL }).await;
        }
    }

    fn remark(&mut self, server: &Server) -> Option<String> {
        let (waiting, total) = server.shared.journal.unfinished();
        self.said.retain(|_, at| at.elapsed() < REPEAT);
        waiting
            .iter()
            .filter(|entry| entry.started.elapsed() >= NOTICEABLE)
            .find_map(|entry| {
                let step = entry
                    .steps
                    .iter()
                    .rfind(|step| step.kind != StepKind::Attempt)?;
                let cause = match step.kind {
                    StepKind::Backoff => format!("is being retried ({})", step.note),
                    StepKind::Held => format!("is waiting for {}: {}", entry.upstream, step.note),
                    StepKind::Confirm | StepKind::Attempt => {
                        format!("is waiting for {}", step.note)
                    }
                };
                let others = if total > 1 {
                    format!(", with {} more", total - 1)
                } else {
                    String::new()
                };
                let line = format!(
                    "{} {} {cause}; {} so far{others}",
                    entry.method,
                    entry.path,
                    human(entry.started.elapsed())
                );
                (!self.said.contains_key(&cause)).then(|| {
                    self.said.insert(cause, Instant::now());
                    line
                })
            })
    }
}

/// Says what abide did, or nothing if it did nothing. Returns whether a saved write is left for `list` to show.
pub fn summarize(server: &Server, program: &str, list: &str) -> bool {
    let requests: u64 = server
        .sites()
        .iter()
        .map(|site| site.service.metrics.total_requests())
        .sum();
    if requests == 0 {
        let hint = match (&*server.last_tunnelled.lock(), server.forward_proxy) {
            (Some(host), _) => format!("it reached {host}, which is not intercepted"),
            (None, Some(_)) => "it may ignore HTTPS_PROXY, or not trust the CA bundle".into(),
            (None, None) => "check that it reads the variable given to --env".into(),
        };
        say(format!(
            "no request came through: if {program} made any, it went around the proxy ({hint})"
        ));
    }
    let totals = server.shared.journal.totals();
    let tally = |counts: Vec<(&str, &u64)>| {
        counts
            .iter()
            .map(|(name, times)| format!("{name} x{times}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let given_up: u64 = totals.give_ups.values().sum();
    let parts = [
        (totals.recovered > 0).then(|| {
            format!(
                "recovered {} of {}",
                totals.recovered,
                count(requests, "request")
            )
        }),
        (!totals.retries.is_empty()).then(|| {
            format!(
                "retried {}",
                tally(
                    totals
                        .retries
                        .iter()
                        .map(|(rule, n)| (&**rule, n))
                        .collect()
                )
            )
        }),
        (!totals.waited.is_zero()).then(|| format!("waited {} in all", human(totals.waited))),
        (given_up > 0).then(|| {
            format!(
                "gave up on {given_up} ({})",
                tally(totals.give_ups.iter().map(|(why, n)| (*why, n)).collect())
            )
        }),
        (totals.cancelled > 0).then(|| format!("{} abandoned by {program}", totals.cancelled)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        say(parts.join("; "));
    }
    totals
        .last_cause
        .iter()
        .for_each(|cause| say(format!("last failure: {cause}")));
    let left = server.shared.saved.left();
    for id in &left {
        say(format!(
            "a write was not delivered and is saved as {id}; see {list}"
        ));
    }
    !left.is_empty()
}

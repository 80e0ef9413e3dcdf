//! The few lines that abide adds to the command's own output.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::output;
use crate::server::Server;
use crate::telemetry::history::{Entry, StepKind};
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
        let (mut waiting, total) = server.shared.history.unfinished();
        server.update_waits(&mut waiting);
        self.said.retain(|_, at| at.elapsed() < REPEAT);
        let is_noticeable = |entry: &&Entry| entry.started.elapsed() >= NOTICEABLE;
        for entry in waiting.iter().filter(is_noticeable) {
            let Some(cause) = cause(entry).filter(|cause| !self.said.contains_key(cause)) else {
                continue;
            };
            let request = match &*entry.method {
                "CONNECT" => "a connection".to_owned(),
                method => format!("{method} {}", entry.path),
            };
            let so_far = human(entry.started.elapsed());
            let mut line = format!("{request} {cause}; {so_far} so far");
            if total > 1 {
                line += &format!(", with {} more", total - 1);
            }
            self.said.insert(cause, Instant::now());
            return Some(line);
        }
        None
    }
}

/// What a request last waited for.
fn cause(entry: &Entry) -> Option<String> {
    let mut steps = entry.steps.iter();
    let step = steps.rfind(|step| !matches!(step.kind, StepKind::Attempt | StepKind::Connect))?;
    let note = &step.note;
    Some(match (step.kind, &entry.host) {
        (StepKind::Backoff, Some(host)) => format!("is being retried at {host} ({note})"),
        (StepKind::Backoff, None) => format!("is being retried ({note})"),
        (StepKind::Held | StepKind::HeldUngated, host) => {
            let name = host.as_ref().unwrap_or(&entry.upstream);
            format!("is waiting for {name}: {note}")
        }
        _ => format!("is waiting for {note}"),
    })
}

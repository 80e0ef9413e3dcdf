//! The few lines that abide adds to the command's own output.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::output;
use crate::server::Server;
use crate::telemetry::history::StepKind;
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
        let (waiting, total) = server.shared.history.unfinished();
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
                    _ => {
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

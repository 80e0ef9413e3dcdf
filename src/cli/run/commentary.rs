//! The few lines that abide adds to the command's own output.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::cli::output;
use crate::server::Server;
use crate::telemetry::history::{Entry, StepKind};
use crate::telemetry::totals::{self, Setback};
use crate::telemetry::{Event, RequestEvent, Subscriber, human, printable};

const POLL: Duration = Duration::from_millis(100);
/// A shorter wait is over before anyone wonders.
const NOTICEABLE: Duration = Duration::from_millis(300);
/// The same cause is mentioned at most this often.
const REPEAT: Duration = Duration::from_secs(30);
/// Between two lines, however many requests wait, and for however many reasons.
const LEAST_GAP: Duration = Duration::from_secs(2);
const MAX_UNSAID: usize = 20;

/// A line that `--quiet` leaves out.
pub fn say(text: impl AsRef<str>) {
    output::remark(format_args!("abide: {}", printable(text.as_ref())));
}

/// Prints a summary. That of a failure is printed even under `--quiet`.
pub fn sum_up(lines: &[String], is_failure: bool) {
    if is_failure {
        output::set_quiet(false);
    }
    lines.iter().for_each(say);
}

/// Says what requests are waiting for, and why one failed without a response: the tool sees only a broken connection.
#[derive(Default)]
pub struct Commentary {
    remarks: Mutex<Remarks>,
    ended: CancellationToken,
}

#[derive(Default)]
struct Remarks {
    /// When each cause was last taken up.
    mentioned: HashMap<String, Instant>,
    /// Each line, with its cause.
    unsaid: VecDeque<(String, String)>,
}

impl Remarks {
    fn add(&mut self, line: String, cause: String) {
        self.mentioned.retain(|_, at| at.elapsed() < REPEAT);
        if self.unsaid.len() < MAX_UNSAID && !self.mentioned.contains_key(&cause) {
            self.mentioned.insert(cause.clone(), Instant::now());
            self.unsaid.push_back((line, cause));
        }
    }
}

impl Subscriber for Commentary {
    fn on(&self, event: Event<'_>) {
        let Event::Request(request, event) = event else {
            return;
        };
        if let RequestEvent::Slow(silence) = event {
            let (name, silence) = (totals::name(request), human(*silence));
            let line = format!("{name} has had no answer for {silence}");
            self.remarks.lock().add(line.clone(), line);
        } else if let Some(setback) = Setback::of(request, event)
            && let Some(cause) = setback.unseen_cause()
        {
            self.remarks.lock().add(setback.to_string(), cause.into());
        }
    }
}

impl Commentary {
    pub async fn follow(self: Arc<Self>, server: Arc<Server>) {
        let mut gap = POLL;
        while (self.ended.run_until_cancelled(sleep(gap)).await).is_some() {
            self.note_waits(&server);
            let next = self.remarks.lock().unsaid.pop_front();
            gap = next.map(|(line, _)| say(line)).map_or(POLL, |()| LEAST_GAP);
        }
    }

    /// Prints the summary, and then any failure that neither it nor an earlier line has told.
    pub fn conclude(&self, summary: &[String], is_failure: bool) {
        self.ended.cancel();
        sum_up(summary, is_failure);
        self.say_the_rest(summary);
    }

    /// Prints the lines that are waiting their turn, except those whose causes are `told` elsewhere.
    pub fn say_the_rest(&self, told: &[String]) {
        let unsaid = std::mem::take(&mut self.remarks.lock().unsaid);
        for (line, cause) in unsaid {
            if !told.iter().any(|line| line.contains(&cause)) {
                say(line);
            }
        }
    }

    /// Queues a line about one waiting request, unless there is something else to say.
    fn note_waits(&self, server: &Server) {
        let (mut waiting, total) = server.shared.history.unfinished();
        server.update_waits(&mut waiting);
        let mut remarks = self.remarks.lock();
        let is_noticeable = |entry: &&Entry| entry.started.elapsed() >= NOTICEABLE;
        for entry in waiting.iter().filter(is_noticeable) {
            let Some(cause) = cause(entry).filter(|_| remarks.unsaid.is_empty()) else {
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
            remarks.add(line, cause);
        }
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

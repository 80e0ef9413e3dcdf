//! Watches gates until all are ready, and shows how they are doing.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep};

use super::services::Awaited;
use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::config::{Probe, Upstream};
use crate::destination::GateStatus;
use crate::policy::readiness::State;
use crate::telemetry::{human, printable};

const POLL: Duration = Duration::from_millis(25);
/// Until a first probe has had this long to answer, "waiting" is not news, and no timeout ends the wait.
const FIRST_ANSWER: Duration = Duration::from_millis(300);
/// If all are ready this soon, the first successes are recent enough to need no last check.
const FRESH: Duration = Duration::from_secs(1);
/// A last check that takes longer than a probe may has failed.
const LAST_CHECK: Duration = Duration::from_secs(6);
/// Without a terminal, a line is repeated this often, so that a CI job does not look hung.
const REPEAT: Duration = Duration::from_secs(30);

/// Returns once all are ready at the same time. It fails at once if one is blocked, since waiting cannot help.
///
/// A target is left alone once it is ready. So after a long wait all are checked once more, and if that fails too
/// the wait begins again.
pub async fn until_ready(mut awaited: Vec<Awaited>, timeout: Duration) -> Result {
    let started = Instant::now();
    if awaited.is_empty() {
        output::remark(
            "abide: nothing to wait for: no variable such as DATABRICKS_HOST or VAULT_ADDR names a service",
        );
    }
    for one in &awaited {
        for note in caveats(&one.service.config) {
            output::remark(printable(&format!("abide: {}: {note}", one.label)));
        }
    }
    let terminal = terminal();
    let mut lines: Vec<Line> = awaited
        .iter()
        .map(|_| Line::new(terminal.as_ref()))
        .collect();
    let mut is_last_check = false;
    loop {
        let took = watch(&awaited, &mut lines, started, timeout).await?;
        let is_recent = took <= if is_last_check { LAST_CHECK } else { FRESH };
        if is_recent || awaited.len() == 1 || awaited.iter().all(|one| one.target_flags.is_none()) {
            return Ok(());
        }
        is_last_check = !is_last_check;
        for one in &mut awaited {
            one.probe_again(is_last_check)?;
        }
    }
}

/// Returns how long it took until all had been ready.
async fn watch(
    awaited: &[Awaited],
    lines: &mut [Line],
    started: Instant,
    timeout: Duration,
) -> Result<Duration> {
    let began = Instant::now();
    // An upstream without probes of its own starts out ready on trust. Here it has to prove it first.
    let gates = awaited.iter().filter_map(|one| one.service.gate());
    let _verifying: Vec<_> = gates.map(|gate| gate.verify()).collect();
    loop {
        let mut blocked = Vec::new();
        let mut waiting = Vec::new();
        for (one, line) in awaited.iter().zip(&mut *lines) {
            let Awaited { label, service, .. } = one;
            let status = service.status();
            let cause = cause(&service.config, &status);
            if status.state != State::Waiting || began.elapsed() >= FIRST_ANSWER {
                let text = format!("{label} is {}: {cause}", status.state);
                line.show(text, started);
            }
            match status.state {
                State::Ready => {}
                State::Blocked => blocked.push(format!(
                    "{label} is blocked, and waiting cannot help: {cause}"
                )),
                State::Waiting | State::Paused => {
                    waiting.push(format!(
                        "{label} is not ready after {}: {cause}",
                        human(timeout)
                    ));
                }
            }
        }
        if !blocked.is_empty() {
            return Err(Error::Failed(blocked.join("; ")));
        }
        if waiting.is_empty() {
            return Ok(began.elapsed());
        }
        if started.elapsed() >= timeout && began.elapsed() >= FIRST_ANSWER {
            return Err(Error::Failed(waiting.join("; ")));
        }
        sleep(POLL).await;
    }
}

/// The ways in which "ready" will mean less than the user may think.
fn caveats(upstream: &Upstream) -> Vec<String> {
    let readiness = &upstream.readiness;
    let mut caveats = Vec::new();
    for url in &upstream.urls {
        for why in readiness.preset_probes.left_out_at(url) {
            caveats.push(format!("the preset's probe is left out, since {why}"));
        }
    }
    caveats.dedup();
    let endpoints = upstream.urls.len();
    if readiness.quorum < endpoints {
        caveats.push(format!(
            "its {endpoints} endpoints are taken as equivalent, so {} will do; \
             to wait for each, give them to `abide wait` as targets",
            readiness.quorum
        ));
    }
    caveats
}

fn cause(upstream: &Upstream, status: &GateStatus) -> String {
    match (status.state, &status.endpoints[..]) {
        (State::Ready, _) => {}
        // The gate's own reason may speak of requests, and there are none yet.
        (State::Waiting, [only]) => return only.reason.clone(),
        _ => return status.cause(),
    }
    let readiness = &upstream.readiness;
    let urls = upstream.urls.iter();
    let of_preset = urls.flat_map(|url| readiness.preset_probes.at(url));
    let mut probes = readiness
        .probes
        .iter()
        .chain(of_preset.map(|own| &own.probe));
    if !probes.any(|probe| matches!(probe, Probe::Http(_))) {
        return "only a connection was checked".into();
    }
    // With several endpoints the gate's reason is only a count, which would hide a probe that is set aside.
    let ready = status
        .endpoints
        .iter()
        .find(|own| own.state == State::Ready);
    match ready.filter(|_| status.endpoints.len() > 1) {
        Some(endpoint) => format!("{}; {}: {}", status.reason, endpoint.url, endpoint.reason),
        None => status.cause(),
    }
}

fn terminal() -> Option<MultiProgress> {
    (output::is_terminal() && !output::is_quiet()).then(MultiProgress::new)
}

/// One upstream's progress: redrawn in place on a terminal, and otherwise printed when it changes.
pub struct Line {
    bar: Option<ProgressBar>,
    shown: Option<(String, Instant)>,
}

impl Line {
    /// One that is wiped from the terminal at its end.
    pub fn passing() -> Self {
        let mut line = Self::new(terminal().as_ref());
        line.bar = (line.bar).map(|bar| bar.with_finish(ProgressFinish::AndClear));
        line
    }

    fn new(terminal: Option<&MultiProgress>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = || {
            ProgressBar::new_spinner()
                .with_style(style)
                .with_finish(ProgressFinish::AndLeave)
        };
        Self {
            bar: terminal.map(|terminal| terminal.add(bar())),
            shown: None,
        }
    }

    /// Without a terminal, the time that is `left` is told only now and then.
    pub fn count_down(&mut self, event: &str, left: Duration, started: Instant) {
        let last = self.shown.as_ref().map_or(started, |(_, at)| *at);
        if self.bar.is_some() || last.elapsed() >= REPEAT {
            self.show(format!("{event} in {}s", left.as_secs()), started);
        }
    }

    pub fn show(&mut self, text: String, started: Instant) {
        let text = printable(&text);
        if let Some(bar) = &self.bar {
            bar.set_message(text);
            bar.tick();
            return;
        }
        let is_current = |(shown, at): &(String, Instant)| *shown == text && at.elapsed() < REPEAT;
        if !self.shown.as_ref().is_some_and(is_current) {
            output::remark(format_args!("[{:>3}s] {text}", started.elapsed().as_secs()));
            self.shown = Some((text, Instant::now()));
        }
    }
}

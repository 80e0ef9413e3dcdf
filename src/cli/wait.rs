//! `abide wait`, and the waiting that `abide run --wait` shares with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

use super::{Error, Options, Result, output};
use crate::config::{FOREVER, Purpose};
use crate::gate::GateStatus;
use crate::policy::delay::parse_duration;
use crate::policy::readiness::State;
use crate::proxy::{Service, Shared};
use crate::server::StartError;
use crate::telemetry::{human, printable};

const POLL: Duration = Duration::from_millis(25);
/// Without a terminal, a line is repeated this often, so that a CI job does not look hung.
const REPEAT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Give up, with exit code 1, after this long
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    options: Options,
}

pub fn parse_timeout(text: &str) -> std::result::Result<Duration, &'static str> {
    parse_duration(text)
        .map(|duration| duration.min(FOREVER))
        .ok_or("expected a number and a unit, such as 90s or 5m")
}

pub async fn wait(args: Args, file: Option<PathBuf>) -> Result {
    let (config, _) = args.options.load(file, Purpose::Private, None)?;
    let shared = Shared::new(&config).map_err(StartError::from)?;
    let services: Vec<Arc<Service>> = config
        .upstreams
        .iter()
        .map(|upstream| Service::new(upstream.clone(), &shared, None))
        .collect();
    until_ready(&services, args.timeout).await
}

/// Fails at once for a blocked upstream, since waiting cannot help.
pub async fn until_ready(services: &[Arc<Service>], timeout: Duration) -> Result {
    let started = Instant::now();
    let terminal = output::is_terminal().then(MultiProgress::new);
    let mut lines: Vec<Line> = services
        .iter()
        .map(|_| Line::new(terminal.as_ref()))
        .collect();
    // An upstream without probes starts out ready on trust. Here it has to accept a connection first.
    let _seats: Vec<_> = services
        .iter()
        .filter_map(|service| service.gate())
        .map(|gate| gate.verify())
        .collect();
    loop {
        let statuses: Vec<(&str, GateStatus)> = services
            .iter()
            .map(|service| (&*service.config.name, service.status()))
            .collect();
        for (line, (name, status)) in lines.iter_mut().zip(&statuses) {
            line.show(
                printable(&format!("{name} is {}: {}", status.state, status.cause())),
                started,
            );
        }
        let unready = statuses
            .iter()
            .filter(|(_, status)| status.state != State::Ready);
        match unready.min_by_key(|(_, status)| status.state != State::Blocked) {
            None => return Ok(()),
            Some((name, status)) if status.state == State::Blocked => {
                return Err(Error::Failed(format!(
                    "{name} is blocked, and waiting cannot help: {}",
                    status.cause()
                )));
            }
            Some((name, status)) if started.elapsed() >= timeout => {
                return Err(Error::Failed(format!(
                    "{name} is not ready after {}: {}",
                    human(timeout),
                    status.cause()
                )));
            }
            Some(_) => sleep(POLL).await,
        }
    }
}

/// One upstream's progress: redrawn in place on a terminal, and otherwise printed when it changes.
struct Line {
    bar: Option<ProgressBar>,
    shown: Option<(String, Instant)>,
}

impl Line {
    fn new(terminal: Option<&MultiProgress>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = || {
            ProgressBar::new_spinner()
                .with_style(style)
                .with_finish(indicatif::ProgressFinish::AndLeave)
        };
        Self {
            bar: terminal.map(|terminal| terminal.add(bar())),
            shown: None,
        }
    }

    fn show(&mut self, text: String, started: Instant) {
        if let Some(bar) = &self.bar {
            bar.set_message(text);
            bar.tick();
        } else if self
            .shown
            .as_ref()
            .is_none_or(|(shown, at)| *shown != text || at.elapsed() >= REPEAT)
        {
            output::note(format_args!("[{:>3}s] {text}", started.elapsed().as_secs()));
            self.shown = Some((text, Instant::now()));
        }
    }
}

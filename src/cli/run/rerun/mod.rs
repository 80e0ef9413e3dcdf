//! `--rerun`: the wait between a run that a transient failure ended, and the next.

mod schedule;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use regex::Regex;
use tokio::time::{Instant, sleep};

use self::schedule::{FIRST_PAUSE, LONGEST_PAUSE, NoTime, Schedule, Window};
use super::commentary::say;
use super::session::{Interruption, Session};
use crate::cli::wait::Line;
use crate::launch::child;
use crate::policy::readiness::State;
use crate::proxy::Target;
use crate::server::Server;
use crate::sys::process::input::WatchedInput;
use crate::telemetry::human;
use crate::telemetry::totals::{Mishap, Setback};

const POLL: Duration = Duration::from_millis(100);
/// On the wire, a server that hangs looks like a long poll that a failing test cancels. So silence alone has the
/// command run again only this often.
const RERUNS_FOR_SILENCE: u32 = 2;

pub struct Reruns {
    schedule: Schedule,
    input: WatchedInput,
    /// A pipe that the command's arguments name.
    pipe: Option<String>,
    /// How many runs have failed after nothing but silence.
    silent_runs: u32,
    /// For the summary of a transient failure that was not run again.
    pub why_no_more: Option<String>,
}

impl Reruns {
    pub fn new(limit: Duration, command: &[OsString]) -> io::Result<Self> {
        Ok(Self {
            schedule: Schedule::new(limit),
            input: WatchedInput::new()?,
            pipe: pipe_among(command),
            silent_runs: 0,
            why_no_more: None,
        })
    }

    pub fn input(&self) -> io::Result<Stdio> {
        self.input.for_child()
    }

    /// Waits until the command can run again, and returns whether it should.
    pub async fn prepare(
        &mut self,
        session: &mut Session,
        program: &str,
        status: ExitStatus,
    ) -> bool {
        let server = session.server.clone();
        // The next line, or else the summary, has the latest failure.
        let latest = server
            .shared
            .totals
            .setbacks()
            .latest()
            .map(Setback::to_string);
        session.commentary.say_the_rest(latest.as_slice());
        let stopped = async {
            while !matches!(session.serve().await, Interruption::Signal(got) if got.is_stop()) {}
        };
        let waited = tokio::select! {
            biased;
            () = stopped => return false,
            waited = self.wait(&server, program, child::exit_code(status)) => waited,
        };
        if let Err(why) = waited {
            self.why_no_more = Some(format!("{program} is not run again: {why}"));
            return false;
        }
        if session.interrupts.first_stop().await.is_some() {
            return false;
        }
        server.shared.totals.forget_setbacks();
        for bound in server.upstreams().iter() {
            bound.upstream.forget_outages();
        }
        true
    }

    async fn wait(&mut self, server: &Server, program: &str, code: u8) -> Result<(), String> {
        if server.is_observing() {
            return Err("it would be, without --observe".into());
        }
        if self.input.was_read() {
            return Err(
                "it has read from its standard input, which --rerun cannot replay; \
                        let the command open the file itself"
                    .into(),
            );
        }
        if let Some(pipe) = &self.pipe {
            return Err(format!(
                "it was given the pipe {pipe}, which --rerun cannot replay; give it a file"
            ));
        }
        let setbacks = server.shared.totals.setbacks();
        if setbacks
            .transient()
            .all(|own| matches!(own.what, Mishap::Silence(_)))
        {
            self.silent_runs += 1;
            if self.silent_runs > RERUNS_FOR_SILENCE {
                return Err("it keeps leaving a silent request, which may be a long poll".into());
            }
        }
        let last = setbacks.transient().max_by_key(|own| own.at);
        let cause = last.map_or(String::new(), |last| format!(" after {last}"));
        let not_before = setbacks.transient().filter_map(|own| own.not_before).max();
        let (now, limit) = (Instant::now(), human(self.schedule.limit));
        let window = match self.schedule.after_failure(now, not_before) {
            Ok(window) => window,
            Err(NoTime::Spent) => return Err(format!("the {limit} of --rerun are used up")),
            Err(NoTime::ServerDelay(asked)) => {
                let asked = human(asked);
                return Err(format!(
                    "the server asks for {asked}, which is beyond --rerun {limit}"
                ));
            }
        };
        let pause = human(window.opens - now);
        say(format!(
            "{program} exited with {code}{cause}; running it again in {pause}"
        ));
        let unanswered = || {
            setbacks
                .transient()
                .filter(|own| !matches!(own.what, Mishap::Response(_)))
        };
        let are_optional = unanswered().all(|own| own.is_outlived);
        until_ready(hosts_of(unanswered(), server), are_optional, window).await
    }
}

/// The path that a shell puts in place of `<(...)`. A second run would find that pipe empty.
fn pipe_among(command: &[OsString]) -> Option<String> {
    let beyond_stderr = Regex::new(r"/(dev|proc/self)/fd/([0-9]{2,}|[3-9])").ok()?;
    let words = command.join(" ".as_ref());
    let words = words.to_string_lossy();
    let mut paths = beyond_stderr
        .find_iter(&words)
        .map(|path| path.as_str().to_owned());
    paths.find(|path| fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()))
}

/// Their hosts, by name.
fn hosts_of<'a>(
    setbacks: impl Iterator<Item = &'a Setback>,
    server: &Server,
) -> BTreeMap<String, Arc<Target>> {
    let upstreams = server.upstreams();
    let host_of = |setback: &Setback| {
        let bound = upstreams
            .iter()
            .find(|own| own.name() == &*setback.upstream)?;
        let host = setback.host.as_ref();
        let name = host.map_or(bound.name().to_owned(), |url| url.authority.to_string());
        Some((name, bound.upstream.target(host).ok()?))
    };
    setbacks.filter_map(host_of).collect()
}

/// Returns once the window is open, and the hosts that were down are ready.
///
/// A host that the command can do without, such as a blocked collector of telemetry, may never be ready. So once
/// some are back, the rest get a minute more. If all `are_optional`, that minute starts at once.
async fn until_ready(
    hosts: BTreeMap<String, Arc<Target>>,
    are_optional: bool,
    window: Window,
) -> Result<(), String> {
    let started = Instant::now();
    let mut line = Line::passing();
    let _verifying: Vec<_> = hosts.values().map(|host| host.gate.verify()).collect();
    // Waiting cannot help a host that is blocked. The next run will say why it is.
    let why_down = |(name, host): (&String, &Arc<Target>)| {
        let status = host.gate.status();
        (status.state == State::Waiting).then(|| format!("{name} is not ready: {}", status.cause()))
    };
    let mut first_back = are_optional.then_some(started);
    loop {
        sleep(POLL).await;
        let now = Instant::now();
        let down: Vec<String> = hosts.iter().filter_map(why_down).collect();
        if down.len() < hosts.len() {
            first_back.get_or_insert(now);
        }
        let has_waited = |since: Instant| now >= window.closes.min(since + LONGEST_PAUSE);
        if now >= window.opens && (down.is_empty() || first_back.is_some_and(has_waited)) {
            return Ok(());
        }
        match down.first() {
            Some(why) if now >= window.closes => return Err(format!("the time is up, and {why}")),
            // Until it has had time to answer a probe, even a healthy host is not ready.
            Some(why) if now >= started + FIRST_PAUSE => {
                line.show(format!("waiting to run again: {why}"), started)
            }
            _ => line.count_down("running again", window.opens - now, started),
        }
    }
}

//! A private proxy from its start to its end, and the environment that leads to it.
//!
//! A session serves until its command ends or `stop` is called, and then `finish`es, which gives the report. If no
//! process has its address any more, that is its end. Otherwise it `linger`s: it goes on serving, in silence, because
//! those processes would lose their network, and another user could take the port and read their requests.

use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::commentary::{Commentary, say};
use super::holders::Holders;
use super::recording::Recording;
use super::report::{Conclusion, Report, ReportFile, Undelivered};
use crate::cli::error::{Error, Result};
use crate::cli::options::Options;
use crate::cli::output::{self, count};
use crate::cli::wait;
use crate::config::{Flags, Identity, ListenAddress, preset_claims};
use crate::launch::child::{Interrupts, Received};
use crate::launch::control::{self, Caller, ControlListener, Phase, Request};
use crate::launch::{Environment, Setup};
use crate::server::{Server, Watcher};
use crate::sys::signals::Signal;
use crate::sys::{descriptors, temp};
use crate::telemetry::{Subscriber, log};

/// A write that the command sent just before it ended may still be on its way in.
const LAST_BYTES: Duration = Duration::from_millis(20);
/// How long the connections of a command that has ended are given to close.
const CLOSING_TIME: Duration = Duration::from_millis(500);
/// How often a lingering proxy looks whether it is still needed: at first, and at the slowest.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_secs(2);

/// The flags that `run` and `start` share.
#[derive(clap::Args)]
pub struct ProxyArgs {
    /// Send every context of the kubeconfig through abide
    #[arg(long)]
    pub kubeconfig: bool,
    /// Go on only once every upstream, or every service that a preset's variable names, is ready
    #[arg(long)]
    wait: bool,
    /// For --wait: how long it may take
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = wait::parse_timeout, requires = "wait")]
    timeout: Duration,
    /// A variable to point at the proxy; with no upstream given, the URL that it holds is the upstream
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    /// Print only the summary of a run that fails
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// Log every request, and the words of every error (`run` only)
    #[arg(short, long)]
    verbose: bool,
    /// At the end, write what happened to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Add the calls to this HAR file, for `abide learn`; it holds no credential, query value or request body
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn variable_name(text: &str) -> std::result::Result<String, &'static str> {
    if text.is_empty() || text.contains('=') {
        return Err("it takes a variable's name, without a value");
    }
    Ok(text.to_owned())
}

pub struct Session {
    pub server: Arc<Server>,
    pub environment: Environment,
    pub interrupts: Interrupts,
    pub commentary: Arc<Commentary>,
    phase: Phase,
    started: Instant,
    setup: Setup,
    watcher: Watcher,
    control: ControlListener,
    report_file: Option<ReportFile>,
    recording: Option<Recording>,
}

/// What a session cannot deal with by itself.
pub enum Interruption {
    Signal(Received),
    /// See `Request::Stop`.
    Stop {
        caller: u32,
        unsets: bool,
        reply_to: Caller,
    },
}

impl Session {
    /// Starts the proxy. With `--wait`, it returns once the upstreams are ready.
    pub async fn start(
        args: ProxyArgs,
        file: Option<PathBuf>,
        interrupts: Interrupts,
        phase: Phase,
    ) -> Result<Self> {
        let started = Instant::now();
        output::set_quiet(args.quiet);
        temp::remove_abandoned();
        if let Some((report, record)) = args.report.as_ref().zip(args.record.as_ref())
            && path::absolute(report).ok() == path::absolute(record).ok()
        {
            return Err(Error::Usage(
                "--report would overwrite the file of --record; name another".into(),
            ));
        }
        let report_file = args.report.as_deref().map(ReportFile::check);
        let report_file = report_file.transpose().map_err(Error::Usage)?;
        let mut options = args.options;
        let claims = preset_claims(&options.flags.presets)?;
        let mut setup = Setup::new(&claims, args.kubeconfig);
        options.flags.added = setup.additions(args.env);
        options.flags.verbose = args.verbose;
        let probing = options.flags.clone();
        let (config, watcher) = options.load_for_run(file, args.wait)?;
        log::configure(config.log);
        for warning in &config.warnings {
            say(format!("warning: {warning}"));
        }
        let authority = setup.make_authorities(&config)?;
        descriptors::raise_limit();
        let record = |path: PathBuf| Recording::start(&path, &config.data_dir);
        let recording = args.record.map(record).transpose()?;
        let commentary = Arc::new(Commentary::default());
        let mut subscribers: Vec<Arc<dyn Subscriber>> = vec![commentary.clone()];
        subscribers.extend(recording.iter().map(Recording::subscriber));
        let server = Server::start_with(config, authority, subscribers)?;
        let control = ControlListener::bind().await?;
        let mut environment = setup.environment(&server, &control.address)?;
        environment.set(control::VARIABLE, control.address.to_string());
        for note in &setup.notes {
            say(note);
        }
        let mut session = Self {
            server,
            environment,
            interrupts,
            commentary,
            phase,
            started,
            setup,
            watcher,
            control,
            report_file,
            recording,
        };
        session.greet().await;
        if args.wait
            && let Err(error) = session.wait_until_ready(&probing, args.timeout).await
        {
            return Err(session.abandon(error).await);
        }
        if phase == Phase::Run {
            tokio::spawn(session.commentary.clone().follow(session.server.clone()));
        }
        Ok(session)
    }

    /// For a command that never starts. An earlier run's report must not pass for this one's.
    pub async fn abandon(&mut self, error: Error) -> Error {
        let conclusion = Conclusion {
            exit_code: Some(error.exit_code()),
            ..Conclusion::default()
        };
        let (_, troubles) = self.finish(conclusion, false).await;
        self.commentary.conclude(&troubles, true);
        error
    }

    async fn greet(&self) {
        match &self.server.admin {
            Some(ListenAddress::Tcp(address)) => say(format!("status page at http://{address}/")),
            Some(socket) => say(format!("admin listener at {socket}")),
            None => {}
        }
        if let earlier @ 1.. = self.server.count_undelivered().await {
            let writes = count(earlier, "saved write");
            let list = self.list_command();
            say(format!("{writes} undelivered from before; see {list}"));
        }
    }

    async fn wait_until_ready(&mut self, flags: &Flags, limit: Duration) -> Result {
        let added = flags.added.upstreams.iter();
        let (contexts, services): (Vec<_>, Vec<_>) = added.partition(|own| own.requested);
        // Of a kubeconfig's contexts only the first, which is the current one, has to be ready. The listener of a
        // service has none of the probe flags, so with those the service is probed apart from it.
        let apart = services.into_iter().filter(|_| flags.shape_http_probes());
        let ignored = contexts.into_iter().skip(1).chain(apart);
        let ignored: Vec<String> = ignored.map(|own| own.name.clone()).collect();
        tokio::select! {
            ready = wait::for_server(&self.server, &ignored, flags, limit) => ready,
            got = self.interrupts.next() => Err(Error::of_signal(got.signal)),
        }
    }

    /// The command that shows this configuration's undelivered writes.
    fn list_command(&self) -> String {
        match &self.watcher.source.file {
            Some(file) => format!("`abide undelivered list -c {}`", file.display()),
            None => "`abide undelivered list`".into(),
        }
    }

    /// Reloads the configuration and answers control requests, until something needs the caller. Cancelling loses
    /// no interruption.
    pub async fn serve(&mut self) -> Interruption {
        loop {
            tokio::select! {
                received = self.interrupts.next() => return Interruption::Signal(received),
                () = self.watcher.changed(), if self.phase != Phase::Lingering => {
                    self.watcher.reconfigure(&self.server).await;
                }
                (request, caller) = self.control.next() => match request {
                    Request::Stop { caller: id, unsets } => {
                        return Interruption::Stop { caller: id, unsets, reply_to: caller };
                    }
                    Request::Ping => caller.reply(&self.phase).await,
                    Request::Status => caller.reply(&self.server.status()).await,
                    Request::Credential { user, cert, key } => {
                        caller.reply(&self.present_certificate(&user, &cert, &key).await).await;
                    }
                },
            }
        }
    }

    /// From now on, abide presents this client certificate for a user of the kubeconfig.
    async fn present_certificate(
        &mut self,
        user: &str,
        cert: &str,
        key: &str,
    ) -> std::result::Result<(), String> {
        let identity = Identity::from_pem(cert.as_bytes(), key.as_bytes())
            .map_err(|why| format!("the plugin's client certificate cannot be used: {why}"))?;
        let names = self.setup.upstreams_of(user);
        for upstream in &mut self.watcher.source.flags.added.upstreams {
            if names.contains(&upstream.name.as_str()) {
                upstream.tls.identity = Some(identity.clone());
            }
        }
        self.watcher.reconfigure(&self.server).await;
        Ok(())
    }

    /// Whether every host is intercepted, so that a command without requests is no surprise.
    pub fn intercepts_all(&self) -> bool {
        let upstreams = self.server.upstreams();
        upstreams
            .iter()
            .any(|bound| bound.upstream.config.intercepts_all())
    }

    /// Looks for the processes that have this proxy's address.
    pub fn holders(&self) -> Holders {
        let forward_proxy = self.server.forward_proxy.map(|own| own.to_string());
        let addresses = [self.control.address.to_string()].into_iter();
        Holders::new(addresses.chain(forward_proxy).collect())
    }

    /// Waits a moment for the connections of a command that has ended, so that their last events are counted.
    pub async fn settle(&self) {
        let closed = async {
            while self.server.connections() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        _ = timeout(CLOSING_TIME, closed).await;
    }

    /// Returns what the proxy did, and what of its last duties failed, which fails a run that had not. Unless the
    /// proxy `stays`, it stops.
    pub async fn finish(&mut self, conclusion: Conclusion, stays: bool) -> (Report, Vec<String>) {
        self.phase = Phase::Lingering;
        self.server.close_admin();
        self.drain(stays).await;
        self.server.flush_spans().await;
        self.server.shared.errors.catch_up().await;
        log::flush();
        let mut report = Report {
            conclusion,
            seconds: self.started.elapsed().as_millis() as f64 / 1e3,
            ..Report::of(&self.server)
        };
        if let Some(recording) = &self.recording {
            report.not_recorded = recording.finish().await.err();
        }
        for id in self.server.shared.totals.sums().undelivered {
            let see = self.list_command();
            report.undelivered.push(Undelivered { id, see });
        }
        let mut troubles = Vec::from_iter(self.setup.save_kubeconfig().err());
        if !report.undelivered.is_empty() || !troubles.is_empty() {
            report.conclusion.fail();
        }
        if let Some(Err(why)) = self.report_file.take().map(|file| file.write(&report)) {
            report.conclusion.fail();
            troubles.push(why);
        }
        (report, troubles)
    }

    /// Serves for as long as there are holders, and then stops.
    pub async fn linger(&mut self, mut holders: Holders) {
        let mut gap = FIRST_LOOK;
        let mut look = Box::pin(sleep(gap));
        loop {
            let is_needed = tokio::select! {
                () = &mut look => holders.any(),
                interruption = self.serve() => match interruption {
                    Interruption::Signal(got) => !ends_a_proxy(got),
                    Interruption::Stop { caller, unsets, reply_to } => {
                        gap = FIRST_LOOK;
                        holders.note_stop(caller, unsets);
                        reply_to.reply(&()).await;
                        true
                    }
                },
            };
            if !is_needed {
                _ = self.setup.save_kubeconfig();
                return self.drain(false).await;
            }
            gap = SLOWEST_LOOK.min(gap * 2);
            look.set(sleep(gap));
        }
    }

    /// Saved writes get their whole deadlines, unless a signal comes. The listeners close, unless the proxy `stays`.
    async fn drain(&mut self, stays: bool) {
        let upstreams = self.server.upstreams();
        let mut routes = upstreams
            .iter()
            .flat_map(|bound| &bound.upstream.config.routes);
        if routes.any(|route| route.written.outlive_client == Some(true)) {
            sleep(LAST_BYTES).await;
        }
        _ = match stays {
            true => timeout(CLOSING_TIME, self.server.deliveries_done()).await,
            false => timeout(CLOSING_TIME, self.server.drain()).await,
        };
        if let unfinished @ 1.. = self.server.shared.detached.len() {
            self.interrupts.discard_pending().await;
            let writes = count(unfinished, "saved write");
            say(format!(
                "finishing {writes}; Ctrl-C stops, and keeps what is left on disk"
            ));
            tokio::select! {
                () = self.server.deliveries_done() => {}
                _ = self.interrupts.next() => self.server.expire().await,
            }
        }
        if !stays {
            self.server.expire().await;
        }
    }
}

/// A proxy in the background outlives a terminal's hangup.
pub fn ends_a_proxy(received: Received) -> bool {
    matches!(received.signal, Signal::TERM | Signal::INT | Signal::QUIT)
}

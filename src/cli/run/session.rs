//! A private proxy from its start to its end, and the environment that leads to it.

use std::future::pending;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::commentary::say;
use super::recording::Recording;
use super::report::{Report, ReportFile, Undelivered};
use crate::cli::error::{Error, Result};
use crate::cli::options::{self, Options};
use crate::cli::output::count;
use crate::cli::wait;
use crate::config::claims::Address;
use crate::config::{Config, Flags, Identity, ListenAddress, Purpose, preset_claims};
use crate::launch::control::{Caller, ControlListener, Request};
use crate::launch::{Environment, Setup, child};
use crate::server::{Server, Watcher};
use crate::sys::descriptors;
use crate::sys::signals::{Signal, Signals};
use crate::telemetry::log;

/// A write that the command sent just before it ended may still be on its way in.
const LAST_BYTES: Duration = Duration::from_millis(20);
/// A connection that outlives the command belongs to something that it left running.
const STRAGGLERS: Duration = Duration::from_secs(1);

/// The flags that `run` and `start` share.
#[derive(clap::Args)]
pub struct ProxyArgs {
    /// A variable to point at the proxy; with no upstream given, the URL that it holds is the upstream
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    /// Use a private copy of the kubeconfig, in which every context goes through abide
    #[arg(long)]
    pub kubeconfig: bool,
    /// Go on only once every upstream, or every service that a preset's variable names, is ready
    #[arg(long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = wait::parse_timeout, requires = "wait")]
    timeout: Duration,
    /// At the end, write what happened to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Add the calls to this HAR file, for `abide learn`; it holds no credential, query value or request body
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Log every request, and the words of every error (`run` only)
    #[arg(short, long)]
    verbose: bool,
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
    pub signals: Signals,
    setup: Setup,
    watcher: Watcher,
    control: Option<ControlListener>,
    report_file: Option<ReportFile>,
    recording: Option<Recording>,
}

/// What a session cannot deal with by itself.
pub enum Interruption {
    Signal(Signal),
    Stop(Caller),
}

impl Session {
    /// Starts the proxy. With `--wait`, it returns once the upstreams are ready.
    pub async fn start(
        args: ProxyArgs,
        file: Option<PathBuf>,
        mut control: Option<ControlListener>,
    ) -> Result<Self> {
        if let Some((report, record)) = args.report.as_ref().zip(args.record.as_ref())
            && path::absolute(report).ok() == path::absolute(record).ok()
        {
            return Err(Error::Usage(
                "--report would overwrite the file of --record; name another".into(),
            ));
        }
        let report_file = args.report.as_deref().map(ReportFile::check);
        let report_file = report_file.transpose().map_err(Error::Usage)?;
        let signals = child::catch_signals()?;
        let mut options = args.options;
        let claims = preset_claims(&options.flags.presets)?;
        let mut setup = Setup::discover(&claims, args.kubeconfig).map_err(Error::Usage)?;
        options.flags.added = setup.additions(args.env);
        options.flags.verbose = args.verbose;
        let probing = options.flags.clone();
        let (config, watcher) = load(options, file, args.wait)?;
        log::configure(config.log);
        for warning in &config.warnings {
            say(format!("warning: {warning}"));
        }
        let authority = setup.make_authorities(&config)?;
        descriptors::raise_limit();
        let record = |path: PathBuf| Recording::start(&path, &config.data_dir);
        let recording = args.record.map(record).transpose()?;
        let subscribers = recording.iter().map(Recording::subscriber).collect();
        let server = Server::start_with(config, authority, subscribers)?;
        if args.kubeconfig && control.is_none() {
            control = Some(ControlListener::bind().await?);
        }
        let control_address = control.as_ref().map(|control| &control.address);
        let environment = setup.environment(&server, control_address)?;
        for note in &setup.notes {
            say(note);
        }
        let mut session = Self {
            server,
            environment,
            signals,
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
        Ok(session)
    }

    /// For a command that never starts. An earlier run's report must not pass for this one's.
    pub async fn abandon(&mut self, error: Error) -> Error {
        if let (_, Err(why)) = self.finish().await {
            say(why);
        }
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
            signal = self.signals.next() => Err(Error::Exit(128 + signal.as_raw() as u8)),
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
            let request = async {
                match &mut self.control {
                    Some(control) => control.next().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                signal = self.signals.next() => return Interruption::Signal(signal),
                () = self.watcher.changed() => self.watcher.reload(&self.server),
                (request, caller) = request => match request {
                    Request::Stop => return Interruption::Stop(caller),
                    Request::Ping => caller.reply(&()).await,
                    Request::Credential { user, cert, key } => {
                        caller.reply(&self.present_certificate(&user, &cert, &key)).await;
                    }
                },
            }
        }
    }

    /// From now on, abide presents this client certificate for a user of the kubeconfig.
    fn present_certificate(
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
        self.watcher.reload(&self.server);
        Ok(())
    }

    /// Whether every host is intercepted, so that a command without requests is no surprise.
    pub fn intercepts_all(&self) -> bool {
        let upstreams = self.server.upstreams();
        upstreams
            .iter()
            .any(|bound| bound.upstream.config.intercepts_all())
    }

    /// Stops the proxy. Returns what it did, and whether that could be written to `--report`.
    pub async fn finish(&mut self) -> (Report, std::result::Result<(), String>) {
        self.drain().await;
        self.server.flush_spans().await;
        self.server.shared.errors.catch_up().await;
        log::flush();
        let mut report = Report::of(&self.server);
        if let Some(recording) = &self.recording {
            report.not_recorded = recording.finish().await.err();
        }
        for id in self.server.shared.totals.sums().undelivered {
            let see = self.list_command();
            report.undelivered.push(Undelivered { id, see });
        }
        let file = self.report_file.as_ref();
        let written = file.map_or(Ok(()), |file| file.write(&report));
        (report, written)
    }

    /// Saved writes get their whole deadlines, unless a signal comes.
    async fn drain(&mut self) {
        let upstreams = self.server.upstreams();
        let mut routes = upstreams
            .iter()
            .flat_map(|bound| &bound.upstream.config.routes);
        if routes.any(|route| route.written.outlive_client == Some(true)) {
            sleep(LAST_BYTES).await;
        }
        _ = timeout(STRAGGLERS, self.server.drain()).await;
        if let unfinished @ 1.. = self.server.shared.detached.len() {
            self.signals.discard_pending().await;
            let writes = count(unfinished, "saved write");
            say(format!(
                "finishing {writes}; Ctrl-C stops, and keeps what is left on disk"
            ));
            tokio::select! {
                () = self.server.deliveries_done() => {}
                _ = self.signals.next() => {}
            }
        }
        self.server.expire().await;
    }
}

/// With no file, and no flag that names an upstream, every host is intercepted with the presets that claim it.
fn load(mut options: Options, file: Option<PathBuf>, waits: bool) -> Result<(Config, Watcher)> {
    let flags = &mut options.flags;
    let has_upstream = !flags.upstream.is_empty()
        || !flags.intercept.is_empty()
        || file.is_some()
        || options::default_file().is_some();
    let Some(name) = flags.added.variables.first() else {
        if !has_upstream {
            flags.intercept.push("*".into());
            flags.presets.push("auto".into());
        }
        if !flags.intercept.is_empty() && flags.shape_http_probes() {
            if !waits {
                return Err(Error::Usage(
                    "--probe, --probe-header and --probe-body need --wait, --upstream or --env"
                        .into(),
                ));
            }
            flags.clear_http_probes();
        }
        return options.load(file, Purpose::Private, None);
    };
    let origin = match Address::in_variable(name) {
        Some(Ok(address)) => Ok(address.origin.to_string()),
        Some(Err(why)) => Err(format!(
            "{name} does not hold a URL: {}",
            why.replace('\n', "; ")
        )),
        None => Err(format!(
            "{name} is not set, so there is no upstream; set it, or give --upstream"
        )),
    };
    match origin {
        Err(why) if !has_upstream => Err(Error::Usage(why)),
        origin => options.load(file, Purpose::Private, origin.ok()),
    }
}

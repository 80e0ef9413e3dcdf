//! `abide wait`, and the waiting that `run --wait` and `start --wait` share with it.

mod progress;
mod services;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use self::progress::Line;
use self::progress::until_ready;
use self::services::Awaited;
use super::error::{Error, Result};
use super::options::{Options, default_file};
use crate::config::{FOREVER, Flags, Purpose, WaitTarget};
use crate::policy::delay::parse_duration;
use crate::redact;
use crate::server::Server;
use crate::sys::process;
use crate::sys::signals::{self, Signal, Signals};

#[derive(clap::Args)]
pub struct Args {
    /// A URL that must answer 2xx, or tcp://HOST:PORT; all are needed
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// For the whole wait: give up, with exit code 1, after this long
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = parse_timeout)]
    timeout: Duration,
    /// The command that abide becomes once all is ready
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

pub fn parse_timeout(text: &str) -> std::result::Result<Duration, &'static str> {
    parse_duration(text)
        .map(|duration| duration.min(FOREVER))
        .ok_or("expected a number and a unit, such as 90s or 5m")
}

pub async fn wait(args: Args, file: Option<PathBuf>) -> Result {
    // In a container's entrypoint abide is PID 1, which no signal ends unless it asks.
    let stops = [Signal::INT, Signal::TERM].into_iter();
    let mut stops = Signals::catch(stops.filter(|signal| !signals::is_ignored(*signal)))?;
    let awaited = choose(&args.targets, args.options, file)?;
    tokio::select! {
        biased;
        signal = stops.next() => return Err(Error::of_signal(signal)),
        ready = until_ready(awaited, args.timeout) => ready?,
    }
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(());
    };
    let error = process::become_command(Command::new(program).args(arguments));
    Err(Error::cannot_run(&program.to_string_lossy(), &error))
}

/// Waits for a running proxy's upstreams, except those in `ignored`.
pub async fn for_server(
    server: &Server,
    ignored: &[String],
    flags: &Flags,
    timeout: Duration,
) -> Result {
    let sites = server.upstreams();
    let mut upstreams: Vec<_> = sites.iter().map(|site| site.upstream.clone()).collect();
    upstreams.retain(|upstream| !ignored.iter().any(|name| **name == *upstream.config.name));
    let awaited = services::of_upstreams(upstreams, flags)?;
    until_ready(awaited, timeout).await
}

/// The targets and the configured upstreams, or with neither, the services that the environment names.
fn choose(targets: &[String], options: Options, file: Option<PathBuf>) -> Result<Vec<Awaited>> {
    let targets = parse_targets(targets)?;
    let flags = options.flags.clone();
    // Like --upstream, targets are complete, so a file that happens to lie here is not mixed in.
    let configured =
        file.is_some() || flags.name_upstream() || (targets.is_empty() && default_file().is_some());
    if !configured && targets.is_empty() {
        return services::required_from_environment(&flags);
    }

    let mut awaited = Vec::new();
    if configured {
        let (config, _) = options.load(file, Purpose::Private, None)?;
        if config.is_bare && targets.is_empty() {
            return services::required_from_environment(&flags);
        }
        awaited = services::of_upstreams(services::start(&config)?, &flags)?;
        if awaited.is_empty() && targets.is_empty() && flags.shape_http_probes() {
            return Err(Error::Usage(
                "`intercept` and a probe do not go together, unless a variable such as VAULT_ADDR names a service".into(),
            ));
        }
    } else if flags.shape_http_probes() && !targets.iter().any(WaitTarget::is_http) {
        return Err(Error::Usage(
            "--probe, --probe-header and --probe-body need an HTTP target, and these only connect"
                .into(),
        ));
    }
    for target in targets {
        awaited.push(Awaited::from_flags(
            redact::text(&target.label).to_string(),
            flags.for_target(target),
        )?);
    }
    Ok(awaited)
}

fn parse_targets(texts: &[String]) -> Result<Vec<WaitTarget>> {
    let mut targets = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let why = match WaitTarget::parse(text) {
            Ok(target) => {
                targets.push(target);
                continue;
            }
            Err(why) => why.replace('\n', "; "),
        };
        // A target may hold a password, or a token in its query.
        let name = if text.contains(['@', '?']) {
            (index + 1).to_string()
        } else {
            format!("`{}`", redact::text(text))
        };
        let hint = if text.contains(':') {
            ""
        } else {
            "; a command goes after `--`"
        };
        return Err(Error::Usage(format!("target {name}: {why}{hint}")));
    }
    Ok(targets)
}

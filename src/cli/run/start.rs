//! `abide start`: the proxy of `run`, left in the background.
//!
//! The command starts abide again with the same arguments. That process sets the proxy up, with the caller's
//! stderr for its messages, sends back the variables, and then leaves the terminal.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::github::AppendFile;
use super::session::{Interruption, ProxyArgs, Session};
use super::stop::{self, Stopped};
use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::launch::control::{ControlListener, Request};
use crate::launch::exports::{self, Changes};
use crate::sys::process;
use crate::sys::signals::Signal;

/// A proxy that nobody stops ends after this long without a request.
const IDLE_LIFE: Duration = Duration::from_secs(6 * 3600);
const IDLE_POLL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Where the variables go
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Be the background process.
    #[arg(long, hide = true)]
    background: bool,
    #[command(flatten)]
    proxy: ProxyArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// `export` lines on stdout, for `eval`
    #[default]
    Shell,
    /// Lines appended to $GITHUB_ENV, for the steps that follow
    Github,
}

pub async fn start(args: Args, file: Option<PathBuf>) -> Result {
    if args.background {
        return serve_in_background(args, file).await;
    }
    if stop::is_running().await {
        return Err(Error::Usage(
            "a proxy from `abide start` is already running here; end it with `abide stop`".into(),
        ));
    }
    let github_env = match args.format {
        Format::Github => Some(AppendFile::environment().map_err(Error::Usage)?),
        Format::Shell => None,
    };

    // An earlier `start` may have left variables that lead to a proxy that is gone.
    let mut changes = exports::to_restore();
    changes.extend(spawn_background(&changes)?);
    let delivered = match github_env {
        Some(mut file) => file
            .append(&exports::for_github(&changes))
            .map_err(Error::Failed),
        None => output::print(exports::for_shell(&changes).trim_end()),
    };
    if delivered.is_err()
        && let Some(address) = stop::address_in(&changes)
    {
        // Nobody has learned where it is, so nobody else could stop it.
        _ = address.call::<Stopped>(&Request::Stop).await;
    }
    delivered
}

/// Returns the variables that the background process sends once it listens.
fn spawn_background(restored: &Changes) -> Result<Changes> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(env::args_os().skip(1))
        .arg("--background")
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    for (name, value) in restored {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    process::withhold_descriptors();
    let mut child = command.spawn()?;
    let sent = child.stdout.take().map(serde_json::from_reader);
    if let Some(Ok(changes)) = sent {
        return Ok(changes);
    }
    // It has said why on stderr.
    super::exit_as(child.wait()?)?;
    Err(Error::Failed("the proxy ended as it started".into()))
}

async fn serve_in_background(args: Args, file: Option<PathBuf>) -> Result {
    let control = ControlListener::bind().await?;
    let address = control.address.clone();
    let mut session = tokio::select! {
        biased;
        session = Session::start(args.proxy, file, Some(control)) => session?,
        // Nobody would learn where it listens.
        () = process::orphaned() => return Err(Error::Exit(1)),
    };
    let changes = exports::to_export(&session.environment, &address).map_err(Error::Usage)?;
    output::json(&changes)?;
    process::detach()?;

    let server = session.server.clone();
    let idle = until_idle(|| {
        let is_busy = server.connections() > 0 || !server.shared.detached.is_empty();
        (!is_busy).then(|| server.shared.totals.uses())
    });
    tokio::pin!(idle);
    let caller = loop {
        tokio::select! {
            () = &mut idle => break None,
            interruption = session.serve() => match interruption {
                Interruption::Stop(caller) => break Some(caller),
                Interruption::Signal(Signal::TERM | Signal::INT | Signal::QUIT) => break None,
                Interruption::Signal(_) => {}
            },
        }
    };
    let is_github = args.format == Format::Github;
    if is_github {
        session.environment.keep_trust_files();
    }
    let (report, written) = session.finish().await;
    // The files are gone before `stop` returns.
    drop(session);
    if let Some(caller) = caller {
        let stopped = Stopped {
            report,
            report_error: written.err(),
            is_github,
        };
        caller.reply(&stopped).await;
    }
    Ok(())
}

/// Resolves once `progress` has given the same count for the whole idle life. It gives `None` while busy.
async fn until_idle(mut progress: impl FnMut() -> Option<u64>) {
    let mut last = progress();
    let mut since = Instant::now();
    while since.elapsed() < IDLE_LIFE {
        sleep(IDLE_POLL).await;
        let now = progress();
        if now.is_none() || now != last {
            since = Instant::now();
        }
        last = now;
    }
}

#[tokio::test(start_paused = true)]
async fn the_idle_life_runs_from_the_last_request_or_open_connection() {
    for (is_busy_until, last_request, ends) in [(0, 0, 6), (0, 5, 11), (9, 0, 15)] {
        let started = Instant::now();
        let hours = || started.elapsed().as_secs() / 3600;
        until_idle(|| (hours() >= is_busy_until).then(|| hours().min(last_request))).await;
        assert_eq!(hours(), ends);
    }
}

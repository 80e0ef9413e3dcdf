//! `abide start`: the proxy of `run`, left in the background.
//!
//! The command starts abide again with the same arguments. That process sets the proxy up, with the caller's
//! stderr for its messages, sends back the variables, and then leaves the terminal.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep};

use super::github::{self, AppendFile};
use super::report::Conclusion;
use super::session::{Interruption, ProxyArgs, Session, ends_a_proxy};
use super::stop::{self, Stopped};
use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::launch::child::{self, Interrupts};
use crate::launch::control::{self, ControlAddress, Phase};
use crate::launch::exports::{self, Changes};
use crate::sys::process;

/// A proxy that nobody stops ends after this long without a request, once no process has its address.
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
    /// Only there to be refused with its reason.
    #[arg(long, hide = true)]
    rerun: Option<String>,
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
    if args.rerun.is_some() {
        return Err(Error::Usage(
            "--rerun needs a command to run again, and `start` has none; use `abide run --rerun`"
                .into(),
        ));
    }
    if super::is_off() {
        return Ok(());
    }
    if args.background {
        return serve_in_background(args, file).await;
    }
    let earlier = ControlAddress::inherited();
    let phase = OptionFuture::from(earlier.as_ref().map(ControlAddress::phase));
    let phase = phase.await.flatten();
    if phase == Some(Phase::Started) {
        return Err(Error::Usage(
            "a proxy from `abide start` is already running here; end it with `abide stop`".into(),
        ));
    }
    let github_env = match args.format {
        Format::Github => Some(AppendFile::environment().map_err(Error::Usage)?),
        Format::Shell => None,
    };

    // An earlier `start` may have left variables that lead to a proxy whose session is over.
    let mut changes = match phase {
        Some(Phase::Run) => Changes::new(),
        _ => exports::to_restore(),
    };
    changes.extend(spawn_background(&changes)?);
    let delivered = match github_env {
        Some(mut file) => {
            github::mask_secrets(&changes);
            file.set_variables(&changes).map_err(Error::Failed)
        }
        None => output::print(exports::for_shell(&changes).trim_end()),
    };
    let is_evaluated = args.format == Format::Shell && process::is_output_captured();
    let unwanted = match delivered {
        // Nobody has learned where it is, so nobody else could stop it.
        Err(_) => {
            (changes.get(control::VARIABLE).cloned().flatten()).and_then(|own| own.parse().ok())
        }
        // The shell is about to replace the variables that lead to it.
        Ok(()) => earlier.filter(|_| phase == Some(Phase::Lingering) && is_evaluated),
    };
    if let Some(address) = unwanted {
        _ = stop::ask(&address, true).await;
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
    super::exit_with(child::exit_code(child.wait()?))?;
    Err(Error::Failed("the proxy ended as it started".into()))
}

async fn serve_in_background(args: Args, file: Option<PathBuf>) -> Result {
    let interrupts = Interrupts::catch(None)?;
    let mut session = tokio::select! {
        biased;
        session = Session::start(args.proxy, file, interrupts, Phase::Started) => session?,
        // Nobody would learn where it listens.
        () = process::orphaned() => return Err(Error::Exit(1)),
    };
    let mut holders = session.holders();
    holders.note_start(process::parent_id());
    output::json(&exports::to_export(&session.environment).map_err(Error::Usage)?)?;
    process::detach()?;

    let server = session.server.clone();
    let idle = || {
        until_idle(|| {
            let is_busy = server.connections() > 0 || !server.shared.detached.is_empty();
            (!is_busy).then(|| server.shared.totals.uses())
        })
    };
    let mut idling = Box::pin(idle());
    let reply_to = loop {
        tokio::select! {
            () = &mut idling => match holders.any() {
                true => idling.set(idle()),
                false => break None,
            },
            interruption = session.serve() => match interruption {
                Interruption::Stop { caller, unsets, reply_to } => {
                    holders.note_stop(caller, unsets);
                    break Some(reply_to);
                }
                Interruption::Signal(received) if ends_a_proxy(received) => break None,
                Interruption::Signal(_) => {}
            },
        }
    };
    let stays = reply_to.is_some();
    let (report, troubles) = session.finish(Conclusion::default(), stays).await;
    process::close_inherited_descriptors();
    let is_github = args.format == Format::Github;
    if let Some(reply_to) = reply_to {
        let stopped = Stopped {
            report,
            troubles,
            is_github,
            is_quiet: output::is_quiet(),
        };
        reply_to.reply(&stopped).await;
        session.linger(holders).await;
    }
    if is_github {
        session.environment.keep_trust_files();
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

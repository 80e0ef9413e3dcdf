//! `abide run`: a private proxy around one command. `start` and `stop` put the same proxy around several.

mod commentary;
mod github;
mod holders;
mod recording;
mod report;
mod rerun;
mod session;
pub mod start;
pub mod stop;
mod suggestions;
mod summary;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use self::report::Conclusion;
use self::rerun::Reruns;
use self::session::{Interruption, ProxyArgs, Session};
use self::summary::Ending;
use super::error::{Error, Result};
use super::wait;
use crate::launch::child::{self, Interrupts};
use crate::launch::control::Phase;
use crate::launch::{exec_plugin, inherited};
use crate::sys::descriptors;
use crate::sys::process::{self, Children};

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// For the command: if a transient failure ends it, keep running it again for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_rerun)]
    rerun: Option<Duration>,
    #[command(flatten)]
    proxy: ProxyArgs,
}

impl Args {
    fn program(&self) -> String {
        self.command[0].to_string_lossy().into_owned()
    }
}

fn parse_rerun(text: &str) -> std::result::Result<Duration, &'static str> {
    match wait::parse_timeout(text)? {
        Duration::ZERO => Err("that leaves no time for another run; give a time such as 30m"),
        limit => Ok(limit),
    }
}

/// Whether the user has switched `run`, `start` and `stop` off.
fn is_off() -> bool {
    inherited("ABIDE_OFF")
        .is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"))
}

/// The process that the user started. See `launch::child` for why there are two.
pub async fn run(args: Args, file: Option<PathBuf>) -> Result {
    if args.proxy.kubeconfig && args.command.get(1).is_some_and(|second| second == "--") {
        return Err(Error::Usage(format!(
            "--kubeconfig takes no file; set KUBECONFIG={}",
            args.program()
        )));
    }
    if is_off() {
        let error =
            process::become_command(Command::new(&args.command[0]).args(&args.command[1..]));
        return Err(Error::cannot_run(&args.program(), &error));
    }
    match child::be_front().await {
        Ok(code) => exit_with(code),
        // As in a chroot without /proc. One process can do all but outlast the command.
        Err(_) => run_behind(None, args, file).await,
    }
}

/// The process that holds the proxy and runs the command. `front` is the number of the socket to its front.
pub async fn run_behind(front: Option<i32>, args: Args, file: Option<PathBuf>) -> Result {
    let interrupts = Interrupts::catch(front.map(process::inherited_socket).transpose()?)?;
    let program = args.program();
    let adopts_orphans = process::adopt_orphans();
    let users_limit = descriptors::raise_limit();
    let mut reruns = args
        .rerun
        .map(|limit| Reruns::new(limit, &args.command))
        .transpose()?;
    let mut session = Session::start(args.proxy, file, interrupts, Phase::Run).await?;
    let mut children = Children::new()?;
    stop::warn_of_stale_variables().await;
    // A Ctrl-C that came before the command has not reached it.
    if let Some(signal) = session.interrupts.first_stop().await {
        return Err(session.abandon(Error::of_signal(signal)).await);
    }

    let mut runs = 0;
    let (status, transient) = loop {
        let mut command = Command::new(&args.command[0]);
        command
            .args(&args.command[1..])
            .envs(session.environment.variables())
            .stdin(
                reruns
                    .as_ref()
                    .map_or(Ok(Stdio::inherit()), Reruns::input)?,
            );
        // A program that uses select() breaks under a raised limit.
        descriptors::set_limit(users_limit);
        let spawned = children.spawn(&mut command);
        descriptors::raise_limit();
        let child = match spawned {
            Ok(child) => child,
            Err(error) => return Err(session.abandon(Error::cannot_run(&program, &error)).await),
        };
        runs += 1;
        let status = loop {
            tokio::select! {
                status = children.wait(&child) => break status,
                interruption = session.serve() => {
                    if let Interruption::Signal(received) = interruption {
                        received.forward(&children, &child);
                    }
                }
            }
        };
        let transient = is_transient(status, &mut session).await;
        let runs_again = match &mut reruns {
            Some(reruns) if transient => reruns.prepare(&mut session, &program, status).await,
            _ => false,
        };
        if !runs_again {
            break (status, transient);
        }
    };

    let mut holders = session.holders();
    holders.adopted = adopts_orphans.then_some(children);
    let stays = front.is_some() && holders.any();
    let conclusion = Conclusion {
        exit_code: Some(child::exit_code(status)),
        runs,
        transient,
    };
    let (report, troubles) = session.finish(conclusion, stays).await;
    let code = report.conclusion.exit_code.unwrap_or(1);
    let ending = match (code, &reruns) {
        (0, _) => Ending::Succeeded,
        (_, None) => Ending::Failed,
        (_, Some(_)) => Ending::FailedWithRerun,
    };
    let mut lines = summary::lines(&report, ending);
    if !session.intercepts_all() {
        let intercepts = session.server.forward_proxy.is_some();
        lines.extend(summary::nothing_came_through(&report, &program, intercepts));
    }
    lines.extend(reruns.and_then(|reruns| reruns.why_no_more));
    lines.extend(troubles);
    session.commentary.conclude(&lines, code != 0);
    github::append_summary(&report, &format!("abide run -- {program}"));
    if stays {
        process::detach()?;
        process::close_inherited_descriptors();
        session.interrupts.dismiss_front(code).await;
        session.linger(holders).await;
    }
    exit_with(code)
}

/// Whether the command failed by itself, after a transient failure that nothing made good.
async fn is_transient(status: ExitStatus, session: &mut Session) -> bool {
    // A shell exits with 130, 137 or 143 if SIGINT, SIGKILL or SIGTERM has ended its child.
    if matches!(status.code(), None | Some(0 | 130 | 137 | 143)) {
        return false;
    }
    session.settle().await;
    let setbacks = session.server.shared.totals.setbacks();
    setbacks.transient().next().is_some() && session.interrupts.first_stop().await.is_none()
}

/// abide as the exec plugin of a private kubeconfig.
pub async fn exec_plugin(command_line: &[OsString]) -> Result {
    let output = exec_plugin::run(command_line).await?;
    io::stdout().write_all(&output.stdout)?;
    exit_with(child::exit_code(output.status))
}

fn exit_with(code: u8) -> Result {
    match code {
        0 => Ok(()),
        code => Err(Error::Exit(code)),
    }
}

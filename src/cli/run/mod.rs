//! `abide run`: a private proxy around one command. `start` and `stop` put the same proxy around several.

mod commentary;
mod github;
mod recording;
mod report;
mod session;
pub mod start;
pub mod stop;
mod suggestions;
mod summary;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use self::commentary::Commentary;
use self::session::{Interruption, ProxyArgs, Session};
use super::error::{Error, Result};
use crate::launch::child::Supervised;
use crate::launch::exec_plugin;
use crate::sys::descriptors;
use crate::sys::process;

#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    proxy: ProxyArgs,
}

pub async fn run(args: Args, file: Option<PathBuf>) -> Result {
    if args.proxy.kubeconfig && args.command.get(1).is_some_and(|second| second == "--") {
        let file = args.command[0].display();
        return Err(Error::Usage(format!(
            "--kubeconfig takes no file; set KUBECONFIG={file}"
        )));
    }
    stop::warn_of_stale_variables().await;
    let users_limit = descriptors::raise_limit();
    let mut session = Session::start(args.proxy, file, None).await?;
    let program = args.command[0].to_string_lossy();
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .envs(session.environment.variables());
    // A program that uses select() breaks under a raised limit.
    descriptors::set_limit(users_limit);
    let spawned = Supervised::spawn(&mut command);
    descriptors::raise_limit();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => return Err(session.abandon(Error::cannot_run(&program, &error)).await),
    };

    let commentary = tokio::spawn(Commentary::default().follow(session.server.clone()));
    let status = loop {
        tokio::select! {
            status = child.wait() => break status,
            interruption = session.serve() => {
                if let Interruption::Signal(signal) = interruption {
                    child.forward(signal, &mut session.signals).await;
                }
            }
        }
    };
    let (report, written) = session.finish().await;
    commentary.abort();

    let ending = if status.success() {
        summary::Ending::Succeeded
    } else {
        summary::Ending::Failed
    };
    let mut lines = summary::lines(&report, ending);
    if !session.intercepts_all() {
        let intercepts = session.server.forward_proxy.is_some();
        lines.extend(summary::nothing_came_through(&report, &program, intercepts));
    }
    let is_incomplete = written.is_err() || !report.undelivered.is_empty();
    lines.extend(written.err());
    for line in lines {
        commentary::say(line);
    }
    github::append_summary(&report, &format!("abide run -- {program}"));
    if is_incomplete && status.success() {
        return Err(Error::Exit(1));
    }
    exit_as(status)
}

/// abide as the exec plugin of a private kubeconfig.
pub async fn exec_plugin(command_line: &[OsString]) -> Result {
    let output = exec_plugin::run(command_line).await?;
    io::stdout().write_all(&output.stdout)?;
    exit_as(output.status)
}

fn exit_as(status: ExitStatus) -> Result {
    let of_signal = process::fatal_signal(status).map(|signal| 128 + signal);
    match status.code().or(of_signal).unwrap_or(1) {
        0 => Ok(()),
        code => Err(Error::Exit(code as u8)),
    }
}

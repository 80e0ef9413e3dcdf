//! `abide stop`: ends the session that `start` began, and tells what the proxy did.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::commentary::{say, sum_up};
use super::github::{self, AppendFile};
use super::report::Report;
use super::summary::{self, Ending};
use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::launch::control::{ControlAddress, Phase, Request, VARIABLE};
use crate::launch::{exports, inherited};
use crate::sys::process;

const HOW_TO_UNSET: &str = r#"`eval "$(abide stop --unset)"` puts them back"#;

#[derive(clap::Args)]
pub struct Args {
    /// Print the lines, for `eval`, that put the variables back as they were
    #[arg(long)]
    unset: bool,
}

/// The reply to the first `Request::Stop`.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub report: Report,
    /// What failed at the end, such as writing `--report`.
    pub troubles: Vec<String>,
    /// Whether the variables went to `$GITHUB_ENV`.
    pub is_github: bool,
    pub is_quiet: bool,
}

pub async fn stop(args: Args) -> Result {
    if super::is_off() {
        return Ok(());
    }
    let nothing_started = |why: &str| {
        let remedy = r#"`eval "$(abide start)"` sets it"#;
        Error::Usage(format!(
            "nothing was started here: {VARIABLE} {why}; {remedy}"
        ))
    };
    let address = ControlAddress::inherited().ok_or_else(|| match inherited(VARIABLE) {
        Some(_) => nothing_started("does not hold an address"),
        None => nothing_started("is not set"),
    })?;
    if address.phase().await == Some(Phase::Run) {
        return Err(nothing_started("leads to an `abide run`"));
    }
    let restored = exports::to_restore();
    if args.unset {
        output::print(exports::for_shell(&restored).trim_end())?;
    }
    let stopped = match ask(&address, args.unset && process::is_output_captured()).await {
        Ok(Some(stopped)) => stopped,
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => {
            return Err(Error::Failed(format!(
                "the proxy ended without a summary: {error}"
            )));
        }
        _ if args.unset => return Ok(()),
        _ => {
            return Err(Error::Failed(format!(
                "the session of `abide start` is not running any more, and this shell still has its variables; {HOW_TO_UNSET}"
            )));
        }
    };

    output::set_quiet(stopped.is_quiet);
    let has_failed = !stopped.report.undelivered.is_empty();
    sum_up(
        &summary::lines(&stopped.report, Ending::Unknown),
        has_failed,
    );
    github::append_summary(&stopped.report, "abide start");
    if stopped.is_github {
        let appended = AppendFile::environment().and_then(|mut file| file.set_variables(&restored));
        if let Err(why) = appended {
            say(format!(
                "warning: later steps keep the proxy's variables: {why}"
            ));
        }
    } else if !args.unset && output::is_terminal() {
        say(format!(
            "the proxy stays for as long as this shell has its variables; {HOW_TO_UNSET}"
        ));
    }
    match &stopped.troubles[..] {
        [] => Ok(()),
        troubles => Err(Error::Failed(troubles.join("; "))),
    }
}

/// `None` if the session had ended already. See `Request::Stop` for `unsets`.
pub async fn ask(address: &ControlAddress, unsets: bool) -> std::io::Result<Option<Stopped>> {
    let caller = std::process::id();
    address.call(&Request::Stop { caller, unsets }).await
}

/// Tools fail in such an environment, and their errors do not say why.
pub async fn warn_of_stale_variables() {
    if let Some(address) = ControlAddress::inherited()
        && address.phase().await.is_none()
    {
        say(format!(
            "warning: the variables from `abide start` lead to a proxy that has ended; {HOW_TO_UNSET}"
        ));
    }
}

//! `abide stop`: ends the proxy that `start` left, and tells what it did.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::commentary::say;
use super::github::{self, AppendFile};
use super::report::Report;
use super::summary::{self, Ending};
use crate::cli::error::{Error, Result};
use crate::cli::output;
use crate::launch::control::{ControlAddress, Request, VARIABLE};
use crate::launch::exports::{self, Changes};
use crate::launch::inherited;

const HOW_TO_UNSET: &str = r#"`eval "$(abide stop --unset)"` puts them back"#;

#[derive(clap::Args)]
pub struct Args {
    /// Print the lines, for `eval`, that put the variables back as they were
    #[arg(long)]
    unset: bool,
}

/// The proxy's last words.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    pub report: Report,
    /// Why `--report` could not be written.
    pub report_error: Option<String>,
    /// Whether the variables went to `$GITHUB_ENV`.
    pub is_github: bool,
}

pub async fn stop(args: Args) -> Result {
    let Some(text) = inherited(VARIABLE) else {
        return Err(Error::Usage(format!(
            r#"nothing was started here: {VARIABLE} is not set; `eval "$(abide start)"` sets it"#
        )));
    };
    let address: ControlAddress = text.parse().map_err(|()| {
        Error::Usage(format!(
            "{VARIABLE} does not hold what `abide start` put there"
        ))
    })?;
    let restored = exports::to_restore();
    if args.unset {
        output::print(exports::for_shell(&restored).trim_end())?;
    }
    let stopped: Stopped = match address.call(&Request::Stop).await {
        Ok(stopped) => stopped,
        Err(error) if error.kind() != ErrorKind::ConnectionRefused => {
            return Err(Error::Failed(format!(
                "the proxy ended without a summary: {error}"
            )));
        }
        Err(_) if args.unset => return Ok(()),
        Err(_) => {
            return Err(Error::Failed(format!(
                "the proxy is not running any more, and this shell still has its variables; {HOW_TO_UNSET}"
            )));
        }
    };

    for line in summary::lines(&stopped.report, Ending::Unknown) {
        say(line);
    }
    github::append_summary(&stopped.report, "abide start");
    if stopped.is_github {
        let lines = exports::for_github(&restored);
        if let Err(why) = AppendFile::environment().and_then(|mut file| file.append(&lines)) {
            say(format!(
                "warning: later steps keep the proxy's variables: {why}"
            ));
        }
    } else if !args.unset && output::is_terminal() {
        say(format!(
            "this shell still has the proxy's variables; {HOW_TO_UNSET}"
        ));
    }
    stopped.report_error.map(Error::Failed).map_or(Ok(()), Err)
}

/// Whether this environment leads to a live proxy from `start`.
pub async fn is_running() -> bool {
    match inherited(VARIABLE).map(|text| text.parse::<ControlAddress>()) {
        Some(Ok(address)) => address.call::<()>(&Request::Ping).await.is_ok(),
        _ => false,
    }
}

/// Tools fail in such an environment, and their errors do not say why.
pub async fn warn_of_stale_variables() {
    if inherited(VARIABLE).is_some() && !is_running().await {
        say(format!(
            "warning: the variables from `abide start` lead to a proxy that has ended; {HOW_TO_UNSET}"
        ));
    }
}

pub fn address_in(changes: &Changes) -> Option<ControlAddress> {
    changes.get(VARIABLE)?.as_ref()?.parse().ok()
}

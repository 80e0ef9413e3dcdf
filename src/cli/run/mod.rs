//! `abide run`: a private proxy around one command.

mod commentary;
mod environment;
mod signals;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{sleep, timeout};

use self::commentary::{Commentary, say};
use self::environment::Environment;
use self::signals::Signals;
pub use self::signals::{WITNESS, witness};
use super::output::count;
use super::{Error, Options, Result, wait};
use crate::body::descriptors;
use crate::config::Purpose;
use crate::server::{Authority, Server, StartError};
use crate::telemetry::log;

/// What the command sent with its last breath may still be on its way in.
const LAST_BYTES: Duration = Duration::from_millis(20);
/// A connection that outlives the command belongs to something that it left running.
const STRAGGLERS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// A variable to point at the proxy; with no upstream given, the URL in the first is the upstream
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Start the command only once every upstream is ready
    #[arg(long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = wait::parse_timeout, requires = "wait")]
    timeout: Duration,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args, file: Option<PathBuf>) -> Result {
    let mut signals = Signals::catch()?;
    let origin = args.env.first().map(|name| environment::origin_in(name));
    let (config, mut watcher) = match (
        args.options.load(
            file,
            Purpose::Private,
            origin.clone().and_then(|origin| origin.ok()),
        ),
        origin,
    ) {
        (Err(Error::Usage(_)), Some(Err(why))) => return Err(Error::Usage(why)),
        (loaded, _) => loaded?,
    };
    log::configure(config.log);
    config
        .warnings
        .iter()
        .for_each(|warning| say(format!("warning: {warning}")));
    let authority = Authority::ephemeral(&config)
        .map_err(|error| StartError::Tls(error.to_string()))?
        .map(Arc::new);
    let users_limit = descriptors::raise_limit();
    let server = Server::start(config, authority.clone())?;
    let file = watcher
        .source
        .file
        .as_ref()
        .map(|file| format!(" -c {}", file.display()))
        .unwrap_or_default();
    let list = format!("`abide undelivered list{file}`");
    let environment = Environment::new(&server, &args.env, authority.as_deref())?;
    server
        .admin
        .inspect(|address| say(format!("status page at http://{address}/")));
    if let earlier @ 1.. = server.count_undelivered().await {
        say(format!(
            "{} undelivered from before; see {list}",
            count(earlier, "saved write")
        ));
    }
    if args.wait {
        let services: Vec<_> = server
            .sites()
            .iter()
            .map(|site| site.service.clone())
            .collect();
        tokio::select! {
            ready = wait::until_ready(&services, args.timeout) => ready?,
            signal = signals.next() => return Err(Error::Exit(128 + signal.as_raw() as u8)),
        }
    }

    let program = args.command[0].to_string_lossy().into_owned();
    signals.summon_witness();
    // A program that uses select() breaks under a raised limit.
    descriptors::set_limit(users_limit);
    let mut child = Command::new(&args.command[0])
        .args(&args.command[1..])
        .envs(environment.variables())
        .spawn()
        .map_err(|error| {
            let missing = error.kind() == ErrorKind::NotFound;
            say(if missing {
                format!("{program}: command not found")
            } else {
                format!("cannot run {program}: {error}")
            });
            Error::Exit(if missing { 127 } else { 126 })
        })?;
    descriptors::raise_limit();
    let commentary = tokio::spawn(Commentary::default().follow(server.clone()));
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            signal = signals.next() => signals.pass_on(signal, &child).await,
            () = watcher.changed() => watcher.reload(&server),
        }
    };

    finish(&server, &mut signals).await;
    commentary.abort();
    let left = commentary::summarize(&server, &program, &list);
    match status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
    {
        0 if left => Err(Error::Exit(1)),
        0 => Ok(()),
        code => Err(Error::Exit(code)),
    }
}

/// Saved writes get their whole deadlines, unless another signal comes.
async fn finish(server: &Server, signals: &mut Signals) {
    sleep(LAST_BYTES).await;
    _ = timeout(STRAGGLERS, server.drain()).await;
    if let unfinished @ 1.. = server.shared.deliveries.len() {
        signals.forget_pending().await;
        say(format!(
            "finishing {}; Ctrl-C stops, and keeps what is left on disk",
            count(unfinished, "saved write")
        ));
        tokio::select! {
            () = server.deliveries_done() => {}
            _ = signals.next() => {}
        }
    }
    server.expire().await;
}

//! `abide demo`: the real proxy, in front of a built-in upstream that misbehaves.

mod workspace;

use std::env;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use self::workspace::{CREATE, GET, LIST, Workspace};
use super::output::{count, print};
use super::serve::Stop;
use super::{Error, Result, client};
use crate::config::{Flags, Log, LogLevel, Purpose, Source};
use crate::server::Server;
use crate::sys::process;
use crate::telemetry::{human, log};

/// Where the demo's own client finds its workspace, as the Databricks tools do.
const HOST_VARIABLE: &str = "DATABRICKS_HOST";
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const SHOWN_METRICS: [&str; 4] = [
    "abide_requests_total",
    "abide_retries_total",
    "abide_probes_total",
    "abide_upstream_ready",
];

#[derive(clap::Args)]
pub struct Args {
    /// Keep running afterwards, with traffic and a status page to explore
    #[arg(long)]
    keep: bool,
    /// Be a tool that makes one call, and has no retries of its own.
    #[arg(long, hide = true)]
    create_cluster: bool,
}

pub async fn demo(args: Args) -> Result {
    if args.create_cluster {
        return create_cluster().await;
    }
    print(
        "A new Databricks workspace is down at first, and then answers 400, on and off, for minutes.",
    )?;
    print("This stand-in does the same in seconds.")?;
    // Under an emulator or a loader, a program may be unable to start itself.
    let version = process::own_program().and_then(|mut abide| abide.arg("--version").output());
    let can_run = version.is_ok_and(|version| version.status.success());
    let is_rescued = !can_run || rescue_a_command().await?;

    let workspace = Workspace::provision(Duration::from_secs(1))?;
    let yaml = configuration(workspace.address, args.keep);
    print(format_args!(
        "\n3. A third workspace, behind `abide serve` with this configuration\n\n{yaml}"
    ))?;
    let config = Source {
        file: None,
        flags: Flags::default(),
        purpose: Purpose::Private,
    }
    .load_text("demo", yaml.as_bytes())?;
    let logging = config.log;
    log::configure(Log {
        level: LogLevel::Info,
        ..logging
    });
    let server = Server::start(config, None)?;
    let proxy = server
        .upstreams()
        .first()
        .and_then(|site| site.address()?.tcp())
        .ok_or_else(|| Error::Failed("the demo has no listener".into()))?;
    let listed = show(proxy, Method::GET, LIST).await?;
    let created = show(proxy, Method::POST, CREATE).await?;
    print(format_args!(
        "\n   The workspace has {}.",
        count(workspace.clusters(), "cluster")
    ))?;

    print("\n4. A permanent error is a 400 too, and comes back at once\n")?;
    let refused = show(proxy, Method::GET, GET).await?;

    print("\n5. The metrics\n")?;
    let metrics = server.render_metrics().await;
    let shown = |line: &&str| {
        SHOWN_METRICS.iter().any(|name| line.starts_with(name)) && !line.ends_with(" 0")
    };
    metrics
        .lines()
        .filter(shown)
        .try_for_each(|line| print(format_args!("   {line}")))?;
    let expected = [StatusCode::OK, StatusCode::OK, StatusCode::BAD_REQUEST].map(Some);
    if !is_rescued || [listed, created, refused] != expected || workspace.clusters() != 1 {
        return Err(Error::Failed("the demo did not go as it should".into()));
    }

    let Some(admin) = &server.admin else {
        return print(
            "\nNext: `abide demo --keep` adds a live status page. For the real thing:\n\n   \
                      abide run --rerun 30m -- terraform apply",
        );
    };
    let mut stop = Stop::listen()?;
    log::configure(logging);
    print(format_args!(
        "\nStill running, with a relapse now and then. Ctrl-C stops it.\n\n   status page  http://{admin}/"
    ))?;
    print(format_args!(
        "   try it       curl -i http://{proxy}{LIST}\n   hold it      abide pause databricks --admin {admin}"
    ))?;
    tokio::select! {
        () = stop.requested() => Ok(()),
        () = keep_busy(proxy, workspace) => Ok(()),
    }
}

/// Returns whether `abide run` made it succeed, with one cluster.
async fn rescue_a_command() -> Result<bool> {
    print("\n1. Without abide\n")?;
    let workspace = Workspace::provision(Duration::from_millis(300))?;
    let tool = ["demo", "--create-cluster"];
    run_abide(&tool, &workspace).await?;
    sleep(Duration::from_millis(500)).await;
    run_abide(&tool, &workspace).await?;

    print("\n2. The same command under `abide run`, on another new workspace\n")?;
    let workspace = Workspace::provision(Duration::from_millis(700))?;
    let has_succeeded =
        run_abide(&[&["run", "--", "abide"], &tool[..]].concat(), &workspace).await?;
    Ok(has_succeeded && workspace.clusters() == 1)
}

async fn create_cluster() -> Result {
    let url = env::var(HOST_VARIABLE).unwrap_or_default();
    let address = url.trim_start_matches("http://").trim_end_matches('/');
    let address = address
        .parse()
        .ok()
        .filter(|own: &SocketAddr| own.ip().is_loopback());
    let address = address.ok_or(Error::Usage("this flag is for the demo itself".into()))?;
    match show(address, Method::POST, CREATE).await? {
        Some(StatusCode::OK) => Ok(()),
        _ => Err(Error::Exit(1)),
    }
}

/// Runs this binary with these arguments, out of reach of the user's variables and `./abide.yaml`. Returns whether it
/// succeeded.
async fn run_abide(arguments: &[&str], workspace: &Workspace) -> Result<bool> {
    print(format_args!("   $ abide {}", arguments.join(" ")))?;
    let abide = env::current_exe()?;
    let mut command = Command::new(&abide);
    for argument in arguments {
        match *argument {
            "abide" => command.arg(&abide),
            other => command.arg(other),
        };
    }
    let url = format!("http://{}", workspace.address);
    command.env_clear().env(HOST_VARIABLE, url).current_dir("/");
    let status = spawn_blocking(move || command.status()).await;
    Ok(status.map_err(std::io::Error::from)??.success())
}

fn configuration(workspace: SocketAddr, keep: bool) -> String {
    let admin = if keep {
        "admin: {listen: 127.0.0.1:9901}\n"
    } else {
        ""
    };
    let often = if keep {
        "      ready_interval: 1s\n"
    } else {
        ""
    };
    format!(
        "\
upstreams:
  databricks:
    url: http://{workspace}
    retry:
      transient_errors:
        - UnknownWorkerEnvironmentException
        - does not have any associated worker environments
    readiness:
      probes:
        - path: {LIST}
      interval: 300ms
{often}{admin}"
    )
}

/// Makes one call, and prints what came of it.
async fn show(address: SocketAddr, method: Method, target: &str) -> Result<Option<StatusCode>> {
    log::flush();
    print(format_args!("   {method} {target}"))?;
    let started = Instant::now();
    let answer = client::call(&address.to_string(), method, target, None, CALL_TIMEOUT).await;
    let took = human(started.elapsed());
    log::flush();
    match &answer {
        Err(failure) => print(format_args!("     -> {failure}"))?,
        Ok(answer) => {
            let attempts = answer.headers.text("abide-attempts");
            let attempts = attempts
                .map(|attempts| format!(", Abide-Attempts: {attempts}"))
                .unwrap_or_default();
            print(format_args!(
                "     -> {} in {took}{attempts}: {}",
                answer.status.as_u16(),
                String::from_utf8_lossy(&answer.body)
            ))?;
        }
    }
    Ok(answer.ok().map(|answer| answer.status))
}

async fn keep_busy(proxy: SocketAddr, workspace: Arc<Workspace>) {
    let calls = [
        (Method::GET, LIST),
        (Method::POST, CREATE),
        (Method::GET, GET),
    ];
    for (round, (method, target)) in calls.into_iter().cycle().enumerate() {
        if round % 12 == 0 {
            workspace.relapse();
        }
        tokio::spawn(async move {
            client::call(&proxy.to_string(), method, target, None, CALL_TIMEOUT)
                .await
                .is_ok()
        });
        sleep(Duration::from_millis(1_500)).await;
    }
}

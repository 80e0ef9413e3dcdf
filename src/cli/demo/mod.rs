//! `abide demo`: the real proxy, in front of a built-in upstream that misbehaves.

mod workspace;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use self::workspace::{CREATE, GET, LIST, Workspace};
use super::output::{count, print};
use super::serve::Stop;
use super::{Error, Result, client};
use crate::config::{Flags, Log, LogLevel, Purpose, Source};
use crate::server::Server;
use crate::telemetry::{human, log};

const PATIENCE: Duration = Duration::from_secs(60);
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
}

pub async fn demo(args: Args) -> Result {
    print(
        "A new Databricks workspace is down at first, and then answers 400, on and off, for minutes.",
    )?;
    print("This stand-in does the same in seconds.\n\n1. Without abide\n")?;
    let workspace = Workspace::provision(Duration::from_millis(500))?;
    show(workspace.address, Method::GET, LIST).await?;
    sleep(Duration::from_secs(1)).await;
    for (method, target) in [
        (Method::GET, LIST),
        (Method::GET, LIST),
        (Method::POST, CREATE),
    ] {
        show(workspace.address, method, target).await?;
    }

    let workspace = Workspace::provision(Duration::from_secs(1))?;
    let yaml = configuration(workspace.address, args.keep);
    print(format_args!(
        "\n2. Another new workspace, behind abide with this configuration\n\n{yaml}"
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

    print("\n3. A permanent error is a 400 too, and comes back at once\n")?;
    let refused = show(proxy, Method::GET, GET).await?;

    print("\n4. The metrics\n")?;
    let metrics = server.render_metrics().await;
    let shown = |line: &&str| {
        SHOWN_METRICS.iter().any(|name| line.starts_with(name)) && !line.ends_with(" 0")
    };
    metrics
        .lines()
        .filter(shown)
        .try_for_each(|line| print(format_args!("   {line}")))?;
    if ([listed, created, refused], workspace.clusters())
        != (
            [StatusCode::OK, StatusCode::OK, StatusCode::BAD_REQUEST].map(Some),
            1,
        )
    {
        return Err(Error::Failed("the demo did not go as it should".into()));
    }

    let Some(admin) = &server.admin else {
        return print(
            "\nNext: `abide demo --keep` adds a live status page. For the real thing:\n\n   \
                      abide run --wait -- terraform apply",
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
    let answer = client::call(&address.to_string(), method, target, None, PATIENCE).await;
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
            client::call(&proxy.to_string(), method, target, None, PATIENCE)
                .await
                .is_ok()
        });
        sleep(Duration::from_millis(1_500)).await;
    }
}

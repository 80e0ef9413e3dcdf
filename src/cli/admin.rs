//! `abide status`, `pause` and `resume`: the commands that talk to a running abide.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::options::default_file;
use super::{Error, Result, client, output};
use crate::config::{load_admin, parse_address};
use crate::gate::GateStatus;
use crate::policy::readiness::State;
use crate::server::Status;
use crate::telemetry::printable;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Connection {
    /// The admin listener [default: the configuration's, or 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Its token [default: the configuration's]
    #[arg(long, env = "ABIDE_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Connection {
    /// With an address given, a file that merely lies here is not read: its token is not for that server.
    fn file(&self, named: Option<PathBuf>) -> Option<PathBuf> {
        named.or_else(|| default_file().filter(|_| self.admin.is_none()))
    }
}

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    connection: Connection,
    /// Print what GET /status returns
    #[arg(long)]
    json: bool,
    /// Only ask whether abide itself is up, as a container's health check does
    #[arg(long, conflicts_with = "json")]
    health: bool,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    upstream: ResumeArgs,
    /// Shown in the status, and to clients that give up waiting
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The upstream
    name: String,
    #[command(flatten)]
    connection: Connection,
}

pub async fn status(args: StatusArgs, file: Option<PathBuf>) -> Result {
    // A running abide ignores a file that has gone bad, and so must its health check.
    let file = args.connection.file(file);
    let admin = Admin::find(
        args.connection,
        file.filter(|file| !args.health || load_admin(Some(file)).is_ok()),
    )?;
    if args.health {
        return admin
            .call(Method::GET, "/healthz")
            .await
            .and_then(|_| output::print("ok"));
    }
    let status: Status = admin.ask(Method::GET, "/status").await?;
    if args.json {
        output::json(&status)?;
    } else {
        let mut rows = vec![
            ["UPSTREAM", "STATE", "WAITING", "LISTEN", "REASON"]
                .map(String::from)
                .to_vec(),
        ];
        for upstream in &status.upstreams {
            let (gate, listen) = (
                &upstream.gate,
                upstream
                    .listen
                    .map(|address| address.to_string())
                    .unwrap_or_default(),
            );
            rows.push(vec![
                upstream.name.clone(),
                gate.state.to_string(),
                upstream.waiting.to_string(),
                listen,
                gate.reason.clone(),
            ]);
            for endpoint in &gate.endpoints {
                let reason = if endpoint.reason == gate.reason {
                    String::new()
                } else {
                    endpoint.reason.clone()
                };
                rows.push(vec![
                    format!("  {}", endpoint.url),
                    endpoint.state.to_string(),
                    String::new(),
                    String::new(),
                    reason,
                ]);
            }
        }
        output::table(&rows)?;
    }
    if status.shutting_down {
        output::note("abide is shutting down");
    }
    let ready = !status.shutting_down
        && status
            .upstreams
            .iter()
            .all(|upstream| upstream.gate.state == State::Ready);
    if ready { Ok(()) } else { Err(Error::Exit(1)) }
}

pub async fn pause(args: PauseArgs, file: Option<PathBuf>) -> Result {
    let reason = utf8_percent_encode(args.reason.as_deref().unwrap_or_default(), NON_ALPHANUMERIC);
    change(args.upstream, file, &format!("pause?reason={reason}")).await
}

pub async fn resume(args: ResumeArgs, file: Option<PathBuf>) -> Result {
    change(args, file, "resume").await
}

async fn change(
    ResumeArgs { name, connection }: ResumeArgs,
    file: Option<PathBuf>,
    action: &str,
) -> Result {
    const SPECIAL: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let target = format!(
        "/upstreams/{}/{action}",
        utf8_percent_encode(&name, SPECIAL)
    );
    let file = connection.file(file);
    let gate: GateStatus = Admin::find(connection, file)?
        .ask(Method::POST, &target)
        .await?;
    output::print(printable(&format!(
        "{name} is {}: {}",
        gate.state, gate.reason
    )))
}

struct Admin {
    address: String,
    token: Option<String>,
}

impl Admin {
    fn find(Connection { admin, token }: Connection, file: Option<PathBuf>) -> Result<Self> {
        let configured = load_admin(file.as_deref())
            .inspect_err(|_| output::note("note: --admin ADDR does without the file"))?;
        let text = admin
            .or_else(|| Some(configured.as_ref()?.listen.address.to_string()))
            .filter(|text| text != "none");
        let text = text.ok_or_else(|| {
            Error::Usage("this configuration has no admin listener; give --admin ADDR".into())
        })?;
        let address = match parse_address(&text) {
            Ok(address) if address.ip().is_unspecified() => {
                format!("{}:{}", Ipv4Addr::LOCALHOST, address.port())
            }
            Ok(address) => address.to_string(),
            Err(_) => text.trim_start_matches("http://").to_owned(),
        };
        Ok(Self {
            address,
            token: token.or(configured.and_then(|admin| admin.token)),
        })
    }

    async fn call(&self, method: Method, target: &str) -> Result<Bytes> {
        let address = &self.address;
        let answer =
            client::call(address, method, target, self.token.as_deref(), PATIENCE).await.map_err(|failure| {
                Error::Failed(format!(
                    "cannot reach the admin listener at {address}: {failure}; is abide running, and is --admin right?"
                ))
            })?;
        let problem = serde_json::from_slice::<serde_json::Value>(&answer.body).unwrap_or_default();
        match (
            answer.status,
            problem["message"]
                .as_str()
                .and_then(|message| message.strip_prefix("abide: ")),
        ) {
            (StatusCode::OK, _) => Ok(answer.body),
            (StatusCode::UNAUTHORIZED, Some(message)) => Err(Error::Failed(format!(
                "{message}; set ABIDE_ADMIN_TOKEN, or give --config"
            ))),
            (_, Some(message)) => Err(Error::Failed(message.to_owned())),
            (status, None) => Err(Error::Failed(format!(
                "{address} answered {status}; it is not abide's admin listener"
            ))),
        }
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, target: &str) -> Result<T> {
        let strange = |_| Error::Failed(format!("{} is not abide's admin listener", self.address));
        serde_json::from_slice(&self.call(method, target).await?).map_err(strange)
    }
}

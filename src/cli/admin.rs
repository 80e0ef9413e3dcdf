//! `abide status`, `pause` and `resume`: the commands that talk to a running abide.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::error::{Error, Result};
use super::options::{default_file, found_file};
use super::{client, output};
use crate::config::{ListenAddress, load_admin};
use crate::destination::GateStatus;
use crate::launch::control::{ControlAddress, Request};
use crate::policy::readiness::State;
use crate::server::Status;
use crate::telemetry::printable;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Connection {
    /// The admin listener [default: the configuration's, or 127.0.0.1:9901; inside `run` or `start`, status asks that proxy]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Its token [default: the configuration's]
    #[arg(long, env = "ABIDE_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Connection {
    /// With an address given, a file that merely lies here is not read: its token is not for that server.
    ///
    /// Such a file may be a stranger's, and its token may be any variable of the user's. So it may name a listener
    /// only on this machine.
    fn file(&self, named: Option<PathBuf>) -> Result<Option<PathBuf>> {
        if named.is_some() || self.admin.is_some() {
            return Ok(named);
        }
        if let Some(found) = found_file()
            && let Ok(Some(admin)) = load_admin(Some(&found))
            && let Some(address) = admin.listen.address.tcp()
            && !(address.ip().is_loopback() || address.ip().is_unspecified())
        {
            let found = found.display();
            return Err(Error::Usage(format!(
                "{found} was found, not named, and its `admin` is not on loopback; to trust it, give `-c {found}`"
            )));
        }
        Ok(default_file())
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
    let is_named = args.connection.admin.is_some() || file.is_some();
    let enclosing = match ControlAddress::inherited().filter(|_| !is_named) {
        Some(proxy) => proxy.call::<Status>(&Request::Status).await.ok(),
        None => None,
    };
    let file = match enclosing {
        Some(_) => None,
        None => args.connection.file(file)?,
    };
    if args.health {
        if enclosing.is_some() {
            return output::print("ok");
        }
        // A running abide ignores a file that has gone bad, and so must its health check.
        let file = file.filter(|file| load_admin(Some(file)).is_ok());
        let admin = AdminClient::new(args.connection, file)?;
        admin.call(Method::GET, "/healthz").await?;
        return output::print("ok");
    }
    let status = match enclosing {
        Some(status) => status,
        None => {
            let admin = AdminClient::new(args.connection, file)?;
            admin.call_for_json(Method::GET, "/status").await?
        }
    };
    if args.json {
        output::json(&status)?;
    } else {
        output::table(&status_rows(&status))?;
    }
    if status.shutting_down {
        output::note("abide is shutting down");
        return Err(Error::Exit(1));
    }
    let mut states = status.upstreams.iter().map(|upstream| upstream.gate.state);
    if states.any(|state| state != State::Ready) {
        return Err(Error::Exit(1));
    }
    Ok(())
}

/// A row for each upstream, followed by one for each of its endpoints.
fn status_rows(status: &Status) -> Vec<Vec<String>> {
    let headings = ["UPSTREAM", "STATE", "WAITING", "LISTEN", "REASON"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    for upstream in &status.upstreams {
        let gate = &upstream.gate;
        let listen = upstream.listen.clone();
        rows.push(vec![
            upstream.name.clone(),
            gate.state.to_string(),
            upstream.waiting.to_string(),
            listen.unwrap_or_default(),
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
    rows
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
    let file = connection.file(file)?;
    let admin = AdminClient::new(connection, file)?;
    let gate: GateStatus = admin.call_for_json(Method::POST, &target).await?;
    let line = format!("{name} is {}: {}", gate.state, gate.reason);
    output::print(printable(&line))
}

struct AdminClient {
    address: String,
    token: Option<String>,
}

impl AdminClient {
    /// The flags come first, then the file, then the default address.
    fn new(flags: Connection, file: Option<PathBuf>) -> Result<Self> {
        let configured = match load_admin(file.as_deref()) {
            Ok(configured) => configured,
            Err(diagnostic) => {
                output::note("note: --admin ADDR does without the file");
                return Err(diagnostic.into());
            }
        };
        let address = match (flags.admin, &configured) {
            (Some(address), _) if address != "none" => address,
            (None, Some(admin)) => admin.listen.address.to_string(),
            _ => {
                return Err(Error::Usage(
                    "this configuration has no admin listener; give --admin ADDR".into(),
                ));
            }
        };
        Ok(Self {
            address: address_to_dial(&address),
            token: flags.token.or(configured.and_then(|admin| admin.token)),
        })
    }

    /// The body of a 200. Any other answer is an error, in the listener's own words if it has any.
    async fn call(&self, method: Method, target: &str) -> Result<Bytes> {
        let address = &self.address;
        let called = client::call(
            address,
            method,
            target,
            self.token.as_deref(),
            ANSWER_TIMEOUT,
        )
        .await;
        let answer = called.map_err(|failure| {
            Error::Failed(format!(
                "cannot reach the admin listener at {address}: {failure}; \
                 is abide running, and is --admin right?"
            ))
        })?;
        if answer.status == StatusCode::OK {
            return Ok(answer.body);
        }
        let problem = serde_json::from_slice::<serde_json::Value>(&answer.body).unwrap_or_default();
        let message = problem["message"].as_str().unwrap_or_default();
        Err(Error::Failed(
            match (answer.status, message.strip_prefix("abide: ")) {
                (StatusCode::UNAUTHORIZED, Some(message)) => {
                    format!("{message}; set ABIDE_ADMIN_TOKEN, or give --config")
                }
                (_, Some(message)) => message.to_owned(),
                (status, None) => {
                    format!("{address} answered {status}; it is not abide's admin listener")
                }
            },
        ))
    }

    async fn call_for_json<T: DeserializeOwned>(&self, method: Method, target: &str) -> Result<T> {
        let body = self.call(method, target).await?;
        serde_json::from_slice(&body)
            .map_err(|_| Error::Failed(format!("{} is not abide's admin listener", self.address)))
    }
}

/// A listener on every interface is reached through loopback. A host name is left for DNS.
fn address_to_dial(text: &str) -> String {
    match ListenAddress::parse(text) {
        Ok(ListenAddress::Tcp(address)) if address.ip().is_unspecified() => {
            format!("{}:{}", Ipv4Addr::LOCALHOST, address.port())
        }
        Ok(address) => address.to_string(),
        Err(_) => text.trim_start_matches("http://").to_owned(),
    }
}

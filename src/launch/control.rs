//! How `abide stop`, `abide status` and a kubeconfig's exec plugin talk to the proxy that they belong to.
//!
//! A request is one line of JSON to a loopback port, with a secret that only the command's environment holds. The
//! reply is JSON too, and ends with the connection.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::environment::inherited;

/// Holds the `ControlAddress`.
pub const VARIABLE: &str = "ABIDE_CONTROL";

const MAX_MESSAGE: u64 = 4 << 20;
const MAX_UNREAD: usize = 64;
/// How long either side has to send what it already has in hand.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
/// Sent as soon as the secret is found right, since the reply itself may be long in coming.
const ACCEPTED: u8 = b'\n';

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The reply is a `Phase`.
    Ping,
    Status,
    /// Ends the session of `start`. It may be repeated.
    Stop {
        /// The id of the abide process that asks.
        caller: u32,
        /// Whether the caller's shell is about to drop the proxy's variables.
        unsets: bool,
    },
    /// An exec plugin has issued a client certificate to a user of the kubeconfig.
    Credential {
        user: String,
        cert: String,
        key: String,
    },
}

/// Whom a proxy is serving.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The command of `run`.
    Run,
    /// Whatever comes between `start` and `stop`.
    Started,
    /// The summary has been given. It only serves the processes that still have its address.
    Lingering,
}

#[derive(Clone)]
pub struct ControlAddress {
    secret: String,
    socket: SocketAddr,
}

impl ControlAddress {
    /// The proxy that this process's environment leads to.
    pub fn inherited() -> Option<Self> {
        inherited(VARIABLE)?.parse().ok()
    }

    /// `None` if the proxy is gone.
    pub async fn phase(&self) -> Option<Phase> {
        self.call(&Request::Ping).await.ok()
    }

    /// Fails with `ConnectionRefused` if the proxy is gone, even if something else now has its port.
    pub async fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let mut line = serde_json::to_vec(&(&self.secret, request))?;
        line.push(b'\n');
        let send = async {
            let mut stream = TcpStream::connect(self.socket).await?;
            stream.write_all(&line).await?;
            io::Result::Ok((stream.read_u8().await?, stream))
        };
        let Ok(Ok((ACCEPTED, stream))) = timeout(SEND_TIMEOUT, send).await else {
            return Err(io::ErrorKind::ConnectionRefused.into());
        };
        let mut reply = Vec::new();
        stream.take(MAX_MESSAGE).read_to_end(&mut reply).await?;
        Ok(serde_json::from_slice(&reply)?)
    }
}

impl fmt::Display for ControlAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.secret, self.socket)
    }
}

impl FromStr for ControlAddress {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (secret, socket) = text.split_once('@').ok_or(())?;
        let socket = socket.parse::<SocketAddr>().ok();
        Ok(Self {
            secret: secret.to_owned(),
            socket: socket.filter(|own| own.ip().is_loopback()).ok_or(())?,
        })
    }
}

pub struct ControlListener {
    pub address: ControlAddress,
    listener: TcpListener,
    /// The connections whose requests are still being read.
    unread: JoinSet<Option<(Request, Caller)>>,
}

/// Someone who waits for a reply.
pub struct Caller(TcpStream);

impl ControlListener {
    pub async fn bind() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut secret = [0; 18];
        aws_lc_rs::rand::fill(&mut secret).map_err(io::Error::other)?;
        Ok(Self {
            address: ControlAddress {
                secret: BASE64_URL_SAFE.encode(secret),
                socket: listener.local_addr()?,
            },
            listener,
            unread: JoinSet::new(),
        })
    }

    /// The next request that carries the secret. Cancelling loses none.
    pub async fn next(&mut self) -> (Request, Caller) {
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if self.unread.len() < MAX_UNREAD => match accepted {
                    Ok((stream, _)) => _ = self.unread.spawn(read(stream, self.address.secret.clone())),
                    // Most likely there is no descriptor to spare.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                Some(read) = self.unread.join_next() => {
                    if let Ok(Some(call)) = read {
                        return call;
                    }
                }
            }
        }
    }
}

async fn read(mut stream: TcpStream, secret: String) -> Option<(Request, Caller)> {
    const MAX_REQUEST: u64 = 256 << 10;
    let mut line = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST));
    timeout(SEND_TIMEOUT, reader.read_line(&mut line))
        .await
        .ok()?
        .ok()?;
    let (given, request): (String, Request) = serde_json::from_str(&line).ok()?;
    if given.as_bytes().ct_ne(secret.as_bytes()).into() {
        return None;
    }
    stream.write_u8(ACCEPTED).await.ok()?;
    Some((request, Caller(stream)))
}

impl Caller {
    /// A caller that has left is no error.
    pub async fn reply(mut self, reply: &impl Serialize) {
        let reply = serde_json::to_vec(reply).unwrap_or_default();
        _ = timeout(SEND_TIMEOUT, self.0.write_all(&reply)).await;
    }
}

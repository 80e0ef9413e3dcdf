//! An upstream's own listener, where abide is a reverse proxy.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use http::{Method, StatusCode};
use rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use super::inbound::{Client, Handler, Reply, Replying};
use super::lending;
use crate::body::Payload;
use crate::config::{Listen, ListenAddress};
use crate::message::RequestHead;
use crate::proxy::{Problem, Target};

/// It outlives reloads, and each request finds the newest target behind it.
pub struct ReverseProxy {
    pub configured: Listen,
    pub address: ListenAddress,
    pub target: ArcSwap<Target>,
    pub tls: ArcSwapOption<ServerConfig>,
    pub closing: CancellationToken,
}

impl Handler for ReverseProxy {
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying {
        if head.method == Method::CONNECT {
            return refuse_connect();
        }
        let target = self.target.load_full();
        let is_on_loopback = self.address.tcp().is_some_and(|own| own.ip().is_loopback());
        let admitted = lending::admit_user(&target.config, client).and_then(|()| {
            lending::admit_site(&target.config, target.urls(), &head, is_on_loopback)
        });
        match admitted {
            Ok(()) => Reply::from_proxy(target, head, body, client),
            Err(problem) => Reply::at_once(problem),
        }
    }

    fn mirrors(&self) -> bool {
        self.target.load().shared.mirrors
    }

    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.load_full()
    }
}

pub fn refuse_connect() -> Replying {
    let message = "CONNECT belongs on the `forward_proxy` listener";
    let mut response = Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "http_request_denied",
        message,
    )
    .into_refusal();
    response.head.fields.append(
        "allow",
        "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, TRACE",
    );
    Reply::at_once(response)
}

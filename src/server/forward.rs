//! The forward proxy. An `intercept` host goes through the pipeline; any other is passed through untouched.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Method, Request, Response, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_util::either::Either;

use super::entrance::Entrance;
use super::wire::{Opening, Wire};
use super::{Server, connection, tls};
use crate::body::Upload;
use crate::config::{BaseUrl, Timeouts, Transport};
use crate::proxy::{Client, Problem, Reply, Service, Target, headers, tunnel};
use crate::upstream::{self, Answer, Endpoint, Manner, Need};

const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(30),
    response: Duration::from_secs(600),
    idle: None,
};

pub enum Way {
    Pipeline(Target),
    Other(Passage),
}

pub enum Passage {
    /// A CONNECT whose inside abide will read.
    Open(BaseUrl),
    Tunnel(BaseUrl),
    Plain(BaseUrl),
}

pub fn route(server: &Server, request: &Request<Incoming>) -> Result<Way, Problem> {
    let connect = request.method() == Method::CONNECT;
    let scheme = if connect {
        Some("https")
    } else {
        request.uri().scheme_str()
    };
    let url = scheme
        .zip(request.uri().authority())
        .and_then(|(scheme, host)| BaseUrl::split(&format!("{scheme}://{host}")).ok());
    let Some((url, _)) = url else {
        return Err(Problem::bad_request(
            "this is the forward proxy: name it in HTTP_PROXY and HTTPS_PROXY, not as a base URL",
        ));
    };
    if server.forward_proxy.is_some_and(|own| url.reaches(own)) {
        return Err(Problem::new(
            StatusCode::LOOP_DETECTED,
            "proxy_loop_detected",
            "that address is this proxy itself",
        ));
    }
    match (service_for(server, &url), connect) {
        (Some(_), true) => Ok(Way::Other(Passage::Open(url))),
        (Some(service), false) => service.target(Some(&url)).map(Way::Pipeline),
        // Otherwise anyone who can reach the port could reach anything that this machine can.
        (None, _)
            if !server
                .forward_proxy
                .is_some_and(|own| own.ip().is_loopback()) =>
        {
            Err(not_intercepted())
        }
        (None, true) => Ok(Way::Other(Passage::Tunnel(url))),
        (None, false) => Ok(Way::Other(Passage::Plain(url))),
    }
}

/// Asked for each request, since a reload may have changed who intercepts what.
pub fn intercepted(server: &Server, url: &BaseUrl) -> Result<Target, Problem> {
    service_for(server, url)
        .ok_or_else(not_intercepted)?
        .target(Some(url))
}

fn service_for(server: &Server, url: &BaseUrl) -> Option<Arc<Service>> {
    let (host, port, sites) = (url.host(), url.port(), server.sites());
    let site = sites.iter().find(|site| {
        site.service
            .config
            .intercept
            .iter()
            .any(|pattern| pattern.matches(&host, port))
    })?;
    Some(site.service.clone())
}

fn not_intercepted() -> Problem {
    let message = "this host is in no `intercept` list, and other hosts are passed through only by a listener on loopback";
    Problem::new(StatusCode::FORBIDDEN, "http_request_denied", message)
}

impl Passage {
    pub async fn answer(
        self,
        server: Arc<Server>,
        mut request: Request<Incoming>,
        client: Arc<Client>,
    ) -> Reply {
        let (upgrade, established) = (
            hyper::upgrade::on(&mut request),
            Response::new(Bytes::new().into()),
        );
        if let Self::Tunnel(url) | Self::Plain(url) = &self {
            *server.last_tunnelled.lock() = Some(url.host());
        }
        let result = match self {
            Self::Open(url) => {
                server
                    .shared
                    .connections
                    .spawn(read_inside(server.clone(), url, upgrade, client));
                Ok(established)
            }
            Self::Tunnel(url) => upstream::dial(&url, TIMEOUTS.connect).await.map(|stream| {
                let connection = (request.version() < Version::HTTP_2).then_some(client);
                tunnel::spawn(
                    &server.shared,
                    upgrade,
                    connection,
                    async { Some(stream) },
                    None,
                );
                established
            }),
            Self::Plain(url) => pass_through(&server, url, request, upgrade, client).await,
        };
        result.unwrap_or_else(|failure| {
            Problem {
                status: StatusCode::BAD_GATEWAY,
                ..Problem::from(&failure)
            }
            .into_reply()
        })
    }
}

/// Some clients use CONNECT for plain HTTP too, so the first bytes decide the scheme.
async fn read_inside(
    server: Arc<Server>,
    mut url: BaseUrl,
    upgrade: OnUpgrade,
    client: Arc<Client>,
) {
    let Ok(inside) = upgrade.await else { return };
    let wire = Wire::new(
        Either::Right(Box::new(TokioIo::new(inside))),
        server.shared.quota.limits().stall,
    );
    let outer = Entrance::Forward(server.clone());
    let opened = connection::open(wire, &outer, |opening| {
        if opening == Opening::Tls {
            return server
                .authority()
                .and_then(|authority| tls::for_host(authority, url.host()))
                .map(Some)
                .map_err(|_| "");
        }
        url.scheme = Scheme::HTTP;
        Ok(None)
    });
    if let Some((wire, opening)) = opened.await {
        connection::speak(
            wire,
            opening,
            &Entrance::Intercepted(server, Arc::new(url)),
            &client,
        )
        .await;
    }
}

/// One send: no gate, no rules and no buffering.
async fn pass_through(
    server: &Server,
    url: BaseUrl,
    request: Request<Incoming>,
    upgrade: OnUpgrade,
    client: Arc<Client>,
) -> Result<Reply, upstream::Failure> {
    let (mut head, body) = request.into_parts();
    headers::normalize(&mut head);
    let upload = if body.is_end_stream() {
        Upload::default()
    } else {
        Upload::stream(body, &server.shared.quota)
    };
    let endpoint = Endpoint::new(
        url,
        Arc::new(Transport {
            preserve_host: true,
            ..Transport::default()
        }),
        None,
    );
    let manner = Manner {
        need: Need::Http1,
        idempotent: false,
        pooled: false,
        timeouts: TIMEOUTS,
    };
    let Answer {
        head: mut response,
        body,
    } = *endpoint
        .send(|| headers::forward(&head, &upload), &upload, manner)
        .await?;
    if let Some(upstream) = response.extensions.remove::<OnUpgrade>() {
        tunnel::spawn(
            &server.shared,
            upgrade,
            Some(client),
            async { upstream.await.ok().map(TokioIo::new) },
            None,
        );
    }
    headers::relay(&mut response, head.version);
    Ok(Response::from_parts(response, body.into_relay()))
}

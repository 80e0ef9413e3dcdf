//! The forward proxy. An `intercept` host goes through the layers; any other is passed through untouched.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::uri::Scheme;
use http::{Method, StatusCode};

use super::inbound::{self, Client, Handler, Protocol, Reply, Replying};
use super::reverse::refuse_connect;
use super::state::State;
use super::tls;
use crate::body::{Payload, Quota, Upload};
use crate::config::{BaseUrl, Timeouts, Transport};
use crate::message::{RequestHead, ResponseHead};
use crate::proxy::{Problem, Upstream, headers};
use crate::upstream::{self, Endpoint, Failure, HttpVersion, Response, SendOptions, Upgraded};

const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(30),
    response: Duration::from_secs(600),
    idle: None,
};

pub struct ForwardProxy(pub Arc<State>);

/// The inside of a CONNECT to an intercepted host.
struct Intercepted {
    state: Arc<State>,
    url: BaseUrl,
}

impl Handler for ForwardProxy {
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying {
        self.route(head, body, client)
            .unwrap_or_else(Reply::at_once)
    }
}

impl ForwardProxy {
    fn route(
        &self,
        mut head: RequestHead,
        body: Payload,
        client: &Client,
    ) -> Result<Replying, Problem> {
        let state = &self.0;
        let mut url = requested_origin(&head)?;
        // The user information of one client's URL is that request's alone.
        let credentials = url.basic_auth.take();
        if state.forward_proxy.is_some_and(|own| url.reaches(own)) {
            return Err(Problem::new(
                StatusCode::LOOP_DETECTED,
                "proxy_loop_detected",
                "that address is this proxy itself",
            ));
        }
        let is_connect = head.method == Method::CONNECT;
        if let Some(upstream) = intercepting(state, &url) {
            if is_connect {
                return Ok(Reply::at_once(intercept(state.clone(), url)));
            }
            if let Some(credentials) = credentials
                && !head.fields.contains("authorization")
            {
                head.fields.append("authorization", credentials);
            }
            return Ok(Reply::from_proxy(
                upstream.target(Some(&url))?,
                head,
                body,
                client,
            ));
        }

        // Otherwise anyone who can reach the port could reach anything that this machine can.
        if !state
            .forward_proxy
            .is_some_and(|own| own.ip().is_loopback())
        {
            return Err(not_intercepted());
        }
        *state.last_tunnelled.lock() = Some(url.host());
        let passing = if is_connect {
            open_tunnel(url).boxed()
        } else {
            pass_through(url, head, body, state.shared.quota.clone()).boxed()
        };
        let bad_gateway = |failure| {
            Problem {
                status: StatusCode::BAD_GATEWAY,
                ..Problem::from(&failure)
            }
            .into_response()
        };
        Ok(passing
            .map(move |result| result.unwrap_or_else(bad_gateway).into())
            .boxed())
    }
}

impl Handler for Intercepted {
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying {
        if head.method == Method::CONNECT {
            return refuse_connect();
        }
        // Asked for each request, since a reload may have changed who intercepts what.
        let upstream = intercepting(&self.state, &self.url).ok_or_else(not_intercepted);
        match upstream.and_then(|upstream| upstream.target(Some(&self.url))) {
            Ok(target) => Reply::from_proxy(target, head, body, client),
            Err(problem) => Reply::at_once(problem),
        }
    }
}

fn requested_origin(head: &RequestHead) -> Result<BaseUrl, Problem> {
    let scheme = if head.method == Method::CONNECT {
        Some("https")
    } else {
        head.uri.scheme_str()
    };
    let origin = scheme
        .zip(head.uri.authority())
        .map(|(scheme, host)| format!("{scheme}://{host}"));
    match origin.as_deref().map(BaseUrl::split) {
        Some(Ok((url, _))) => Ok(url),
        _ => Err(Problem::bad_request(
            "this is the forward proxy: name it in HTTP_PROXY and HTTPS_PROXY, not as a base URL",
        )),
    }
}

/// The first upstream whose `intercept` list has this host.
fn intercepting(state: &State, url: &BaseUrl) -> Option<Arc<Upstream>> {
    let host = url.host();
    let upstreams = state.upstreams.load();
    let mut upstreams = upstreams.iter().map(|bound| &bound.upstream);
    upstreams
        .find(|upstream| {
            upstream
                .config
                .intercept
                .iter()
                .any(|pattern| pattern.matches(&host, url.port()))
        })
        .cloned()
}

fn not_intercepted() -> Problem {
    let message = "this host is in no `intercept` list, and other hosts are passed through only by a listener on loopback";
    Problem::new(StatusCode::FORBIDDEN, "http_request_denied", message)
}

fn established() -> Box<Response> {
    Response::new(ResponseHead::new(StatusCode::OK), Payload::default())
}

/// Accepts a CONNECT whose inside abide will read.
fn intercept(state: Arc<State>, url: BaseUrl) -> Reply {
    let takeover = move |client| read_inside(state, url, client).map(drop).boxed();
    Reply {
        response: established(),
        takeover: Some(Box::new(takeover)),
    }
}

/// Some clients use CONNECT for plain HTTP too, so the first bytes decide the scheme.
async fn read_inside(state: Arc<State>, mut url: BaseUrl, mut client: Client) -> Option<()> {
    let mut protocol = inbound::sniff(&client).await?;
    if protocol == Protocol::Tls {
        let config = tls::for_host(state.authority().ok()?, url.host()).ok()?;
        Box::pin(inbound::accept_tls(&mut client, config))
            .await
            .ok()?;
        protocol = inbound::sniff(&client).await?;
    } else {
        url.scheme = Scheme::HTTP;
    }
    let handler: Arc<dyn Handler> = Arc::new(Intercepted { state, url });
    inbound::speak(&client, protocol, &handler).await;
    Some(())
}

async fn open_tunnel(url: BaseUrl) -> Result<Box<Response>, Failure> {
    let connection = upstream::dial(&url, TIMEOUTS.connect).await?;
    let mut response = established();
    response.upgraded = Some(Box::new(Upgraded {
        connection,
        idle: None,
    }));
    Ok(response)
}

/// One send: no gate, no rules and no buffering.
async fn pass_through(
    url: BaseUrl,
    mut head: RequestHead,
    body: Payload,
    quota: Arc<Quota>,
) -> Result<Box<Response>, Failure> {
    headers::normalize(&mut head);
    let upload = Upload::stream(body, &quota);
    let endpoint = Endpoint::new(url, Arc::new(Transport::default()), None);
    let options = SendOptions {
        version: HttpVersion::Http1,
        timeouts: &TIMEOUTS,
        idempotent: false,
        pooled: None,
    };
    let mut response = endpoint
        .send(|| headers::forward(&head, &upload), &upload, options)
        .await?;
    headers::relay(&mut response.head, head.version);
    Ok(response)
}

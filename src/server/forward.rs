//! The forward proxy. An `intercept` host goes through the layers; any other is passed through untouched.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Method, StatusCode};
use tracing::warn;

use super::catch_all;
use super::inbound::{Client, Handler, Reply, Replying};
use super::intercepted::{self, established, not_intercepted};
use super::state::State;
use crate::body::{Payload, Quota, Upload};
use crate::config::{BaseUrl, Timeouts, Transport};
use crate::message::RequestHead;
use crate::policy::known_host::Unread;
use crate::proxy::{Problem, headers};
use crate::telemetry::{Event, log};
use crate::upstream::{self, Endpoint, Failure, HttpVersion, Response, SendOptions, Upgraded};

const TIMEOUTS: Timeouts = Timeouts {
    connect: Duration::from_secs(30),
    response: Duration::from_secs(600),
    idle: None,
};

pub struct ForwardProxy(pub Arc<State>);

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
        if let Some(upstream) = state.intercepting(&url) {
            if is_connect && upstream.config.names_host(&url.host(), url.port()) {
                return Ok(Reply::at_once(intercept(state.clone(), url)));
            }
            let target = upstream.target(Some(&url))?;
            if is_connect && let Some(known) = target.known.clone() {
                return Ok(catch_all::connect(state.clone(), target, known, head));
            }
            if let Some(credentials) = credentials
                && !head.fields.contains("authorization")
            {
                head.fields.append("authorization", credentials);
            }
            if target.known.is_some() {
                keep_clients_host(&mut head);
            }
            return Ok(Reply::from_proxy(target, head, body, client));
        }

        // Otherwise anyone who can reach the port could reach anything that this machine can.
        if !state
            .forward_proxy
            .is_some_and(|own| own.ip().is_loopback())
        {
            return Err(not_intercepted());
        }
        state.shared.publish(Event::Tunnelled {
            host: &url,
            why: Unread::NotIntercepted,
        });
        let host = url.authority.clone();
        let passing = if is_connect {
            open_tunnel(url).boxed()
        } else {
            pass_through(url, head, body, state.shared.quota.clone()).boxed()
        };
        let bad_gateway = move |failure: Failure| {
            warn!(target: log::REQUEST, host = host.as_str(), cause = %failure, "cannot reach a host that is not intercepted");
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

/// A proxy replaces a Host that differs from the URL. Under `'*'` the tool did not ask for a proxy, and means it.
fn keep_clients_host(head: &mut RequestHead) {
    let host = head.fields.get("host").map(<[u8]>::to_vec);
    headers::normalize(head);
    if let Some(host) = host.filter(|host| !host.is_empty()) {
        head.fields.set("host", host);
    }
}

/// Accepts a CONNECT to a host that `intercept` names.
fn intercept(state: Arc<State>, url: BaseUrl) -> Reply {
    let takeover = move |client| {
        intercepted::read_named(state, url, client)
            .map(drop)
            .boxed()
    };
    Reply {
        response: established(),
        takeover: Some(Box::new(takeover)),
    }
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

//! The forward proxy. An `intercept` host goes through the layers; any other is passed through untouched.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use http::{Method, StatusCode};
use tracing::{error, warn};

use super::inbound::{Client, Handler, Reply, Replying};
use super::intercepted::{self, established, not_intercepted};
use super::state::ServerState;
use super::{catch_all, lending};
use crate::body::Payload;
use crate::config::{self, BaseUrl, FOREVER, Timeouts};
use crate::message::RequestHead;
use crate::policy::known_host::Unread;
use crate::proxy::{Arrival, Problem, Upstream, headers};
use crate::telemetry::{Event, log};
use crate::upstream::{self, Failure, Response, Upgraded, proxy_env};

/// For a host that no upstream has. How long its answer may take is up to the client.
const UNTOUCHED: Timeouts = Timeouts {
    connect: Duration::from_secs(30),
    response: FOREVER,
    idle: None,
};

/// For trying a bare run against a mock on this machine.
static INTERCEPTS_LOOPBACK: LazyLock<bool> = LazyLock::new(|| {
    std::env::var_os("ABIDE_INTERCEPT_LOOPBACK").is_some_and(|value| value == "1")
});

#[derive(Clone)]
pub struct ForwardProxy(pub Arc<ServerState>);

/// A request to the forward proxy, with the origin that it names.
struct Proxied {
    url: BaseUrl,
    head: RequestHead,
    body: Payload,
}

impl Handler for ForwardProxy {
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying {
        let url = match self.origin(&head) {
            Ok(url) => url,
            Err(problem) => return Reply::at_once(problem.into_refusal()),
        };
        let upstream = self.0.intercepting(&url);
        let config = upstream.as_ref().map(|upstream| &*upstream.config);
        if let Err(challenge) = lending::admit_proxy_user(config, &url, &head, client) {
            return Reply::at_once(challenge);
        }
        if client.mirrors && head.method != Method::CONNECT {
            client.pool().mark_plain();
        }
        let request = Proxied { url, head, body };
        match upstream {
            Some(upstream) if client.mirrors && spares_loopback(&upstream.config, &request.url) => {
                self.intercept_unless_loopback(upstream, request, client)
            }
            Some(upstream) => self.intercept(&upstream, request, client),
            None => {
                if self.0.forwards_on_loopback() {
                    let (host, why) = (&request.url, Unread::NotIntercepted);
                    self.0.shared.publish(Event::Tunnelled { host, why });
                }
                self.pass_through(request, client, client.mirrors)
            }
        }
    }

    fn mirrors(&self) -> bool {
        self.0.shared.mirrors
    }
}

impl ForwardProxy {
    fn origin(&self, head: &RequestHead) -> Result<BaseUrl, Problem> {
        let url = requested_origin(head)?;
        if self.0.forward_proxy.is_some_and(|own| url.reaches(own)) {
            let message = "that address is this proxy itself";
            return Err(Problem::new(
                StatusCode::LOOP_DETECTED,
                "proxy_loop_detected",
                message,
            ));
        }
        Ok(url)
    }

    fn intercept_unless_loopback(
        &self,
        upstream: Arc<Upstream>,
        request: Proxied,
        client: &Client,
    ) -> Replying {
        let name = request.url.host();
        // A name that the user's own proxy is asked for is resolved there.
        let known = upstream::is_known_loopback(&name)
            .or_else(|| (!proxy_env::is_direct(&request.url)).then_some(false));
        let route = move |proxy: &Self, client: &Client, is_loopback| match is_loopback {
            true => proxy.pass_through(request, client, false),
            false => proxy.intercept(&upstream, request, client),
        };
        if let Some(is_loopback) = known {
            return route(self, client, is_loopback);
        }
        let (proxy, client) = (self.clone(), client.clone());
        async move { route(&proxy, &client, upstream::resolves_to_loopback(&name).await).await }
            .boxed()
    }

    fn intercept(&self, upstream: &Upstream, request: Proxied, client: &Client) -> Replying {
        let Proxied {
            mut url,
            mut head,
            body,
        } = request;
        // The user information of one client's URL is that request's alone.
        let credentials = url.basic_auth.take();
        let is_connect = head.method == Method::CONNECT;
        if is_connect && upstream.config.names_host(&url.host(), url.port()) {
            return Reply::at_once(accept_named(self.0.clone(), url));
        }
        let target = match upstream.target(Some(&url)) {
            Ok(target) => target,
            Err(problem) if is_connect => return Reply::at_once(problem.into_refusal()),
            Err(problem) => return Reply::at_once(problem),
        };
        if is_connect && let Some(known) = target.known.clone() {
            return catch_all::connect(self.0.clone(), target, known, head, client.mirrors);
        }
        if let Some(credentials) = credentials
            && !head.fields.contains("authorization")
        {
            head.fields.append("authorization", credentials);
        }
        if target.known.is_some() {
            keep_clients_host(&mut head);
        }
        match lending::admit_site(
            &target.config,
            target.urls(),
            &head,
            self.0.forwards_on_loopback(),
        ) {
            Ok(()) => Reply::from_proxy(target, head, body, client),
            Err(problem) => Reply::at_once(problem),
        }
    }

    /// With `tells_cause`, a failure is shown by default, since the client cannot see why it was cut off.
    fn pass_through(&self, request: Proxied, client: &Client, tells_cause: bool) -> Replying {
        let Proxied {
            url,
            mut head,
            body,
        } = request;
        // Otherwise anyone who can reach the port could reach anything that this machine can.
        if !self.0.forwards_on_loopback() {
            return Reply::at_once(not_intercepted().into_refusal());
        }
        let (host, is_connect) = (url.authority.clone(), head.method == Method::CONNECT);
        let passing = if is_connect {
            open_tunnel(url).boxed()
        } else {
            if client.mirrors {
                keep_clients_host(&mut head);
            }
            let arrival = Arrival {
                pool: Some(client.pool().clone()),
                ..client.arrival(&head)
            };
            arrival
                .send_untouched(url, head, body, &UNTOUCHED, self.0.shared.quota.clone())
                .boxed()
        };
        let bad_gateway = move |failure: Failure| {
            const WHAT: &str = "cannot reach a host that is not intercepted";
            if tells_cause {
                error!(target: log::REQUEST, host = host.as_str(), cause = %failure, "{WHAT}");
            } else {
                warn!(target: log::REQUEST, host = host.as_str(), cause = %failure, "{WHAT}");
            }
            let problem = Problem {
                status: StatusCode::BAD_GATEWAY,
                ..Problem::from(&failure)
            };
            if is_connect {
                problem.into_refusal()
            } else {
                problem.into_response()
            }
        };
        passing
            .map(move |result| result.unwrap_or_else(bad_gateway).into())
            .boxed()
    }
}

/// A server on loopback is most likely a test's own, whose errors are meant. It is read only if `intercept` or a
/// preset's variable names it.
fn spares_loopback(upstream: &config::Upstream, url: &BaseUrl) -> bool {
    let is_claimed = || {
        upstream
            .per_host
            .as_ref()
            .is_some_and(|presets| presets.is_claimed(url))
    };
    !*INTERCEPTS_LOOPBACK && !upstream.names_host(&url.host(), url.port()) && !is_claimed()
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

/// A proxy replaces a Host that differs from the URL. Under `'*'` or `run` the tool did not ask for a proxy, and means it.
fn keep_clients_host(head: &mut RequestHead) {
    let host = head.fields.get("host").map(<[u8]>::to_vec);
    headers::normalize(head);
    if let Some(host) = host.filter(|host| !host.is_empty()) {
        head.fields.set("host", host);
    }
}

/// Accepts a CONNECT to a host that `intercept` names.
fn accept_named(state: Arc<ServerState>, url: BaseUrl) -> Reply {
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
    let connection = upstream::dial(&url, UNTOUCHED.connect).await?;
    let mut response = established();
    response.upgraded = Some(Box::new(Upgraded {
        connection,
        idle: None,
    }));
    Ok(response)
}

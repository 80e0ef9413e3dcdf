//! The ways in, and what each does with a request.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use super::sites::Door;
use super::{Server, admin, forward};
use crate::config::BaseUrl;
use crate::proxy::{self, Client, Departed, Problem, Reply, Shared, Target, headers};

#[derive(Clone)]
pub enum Entrance {
    /// An upstream's own listener.
    Upstream(Arc<Door>),
    Forward(Arc<Server>),
    /// The inside of a CONNECT to an intercepted host.
    Intercepted(Arc<Server>, Arc<BaseUrl>),
    Admin(Arc<Server>),
}

impl Entrance {
    pub fn shared(&self) -> Arc<Shared> {
        match self {
            Self::Upstream(door) => door.service.load().shared.clone(),
            Self::Forward(server) | Self::Intercepted(server, _) | Self::Admin(server) => {
                server.shared.clone()
            }
        }
    }

    /// Tells its connections to finish. The admin listener answers to the very end.
    pub fn closing(&self) -> CancellationToken {
        match self {
            Self::Upstream(door) => door.closing.clone(),
            Self::Forward(server) | Self::Intercepted(server, _) => server.closing.clone(),
            Self::Admin(_) => CancellationToken::new(),
        }
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        match self {
            Self::Upstream(door) => door.tls.load_full(),
            Self::Forward(_) | Self::Intercepted(..) | Self::Admin(_) => None,
        }
    }

    pub fn answer(
        &self,
        mut request: Request<Incoming>,
        had_length: bool,
        client: &Arc<Client>,
    ) -> impl Future<Output = Result<Reply, Departed>> + Send + Unpin + use<> {
        let at_once = |reply: Reply| std::future::ready(Ok(reply)).boxed();
        if let Some(reply) = headers::vet(&mut request, had_length) {
            return at_once(reply);
        }
        let target: Result<Target, Problem> = match self {
            Self::Admin(server) => {
                return admin::answer(server.clone(), request, client.clone())
                    .map(Ok)
                    .boxed();
            }
            Self::Forward(server) => match forward::route(server, &request) {
                Ok(forward::Way::Pipeline(target)) => Ok(target),
                Ok(forward::Way::Other(way)) => {
                    return way
                        .answer(server.clone(), request, client.clone())
                        .map(Ok)
                        .boxed();
                }
                Err(problem) => Err(problem),
            },
            _ if request.method() == Method::CONNECT => Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "http_request_denied",
                "CONNECT belongs on the `forward_proxy` listener",
            )),
            Self::Upstream(door) => door.service.load_full().target(None),
            Self::Intercepted(server, host) => forward::intercepted(server, host),
        };
        match target {
            Ok(target) => proxy::handle(target, request, client.clone()),
            Err(problem) => at_once(problem.into_reply()),
        }
    }
}

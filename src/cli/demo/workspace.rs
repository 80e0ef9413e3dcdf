//! A stand-in for a Databricks workspace in its first minutes: down, then flapping, then well.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::sys::closed_port::ClosedPort;

pub const LIST: &str = "/api/2.0/clusters/list-node-types";
pub const CREATE: &str = "/api/2.0/clusters/create";
pub const GET: &str = "/api/2.0/clusters/get?cluster_id=nope";

/// Whether each of the first calls succeeds. Even three passes in a row are followed by more failures.
const LISTINGS: [u8; 11] = [0, 1, 0, 1, 1, 0, 1, 1, 1, 0, 0];
const CREATIONS: [u8; 3] = [0, 0, 0];

pub struct Workspace {
    pub address: SocketAddr,
    state: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    listings: VecDeque<u8>,
    creations: VecDeque<u8>,
    clusters: u32,
}

impl Workspace {
    /// The port is taken at once, and refuses connections for `down`.
    pub fn provision(down: Duration) -> io::Result<Arc<Self>> {
        let port = ClosedPort::reserve()?;
        let workspace = Arc::new(Self {
            address: port.address,
            state: Mutex::default(),
        });
        workspace.relapse();
        tokio::spawn(workspace.clone().serve(port, down));
        Ok(workspace)
    }

    pub fn relapse(&self) {
        let mut state = self.state.lock();
        state.listings = LISTINGS.into();
        state.creations = CREATIONS.into();
    }

    pub fn clusters(&self) -> u32 {
        self.state.lock().clusters
    }

    async fn serve(self: Arc<Self>, port: ClosedPort, down: Duration) -> io::Result<()> {
        sleep(down).await;
        let listener = port.listen()?;
        loop {
            let (workspace, (stream, _)) = (self.clone(), listener.accept().await?);
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(workspace.answer(&request)))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let refuse = |code: &str, message: &str| {
            (
                StatusCode::BAD_REQUEST,
                json!({"error_code": code, "message": message}),
            )
        };
        let mut state = self.state.lock();
        let (status, body) = match request.uri().path() {
            LIST if state.listings.pop_front() == Some(0) => refuse(
                "INVALID_PARAMETER_VALUE",
                "UnknownWorkerEnvironmentException: Unknown worker environment",
            ),
            LIST => (
                StatusCode::OK,
                json!({"node_types": [{"node_type_id": "i3.xlarge"}]}),
            ),
            CREATE if state.creations.pop_front() == Some(0) => refuse(
                "BAD_REQUEST",
                "Current organization 42 does not have any associated worker environments",
            ),
            CREATE => {
                state.clusters += 1;
                (
                    StatusCode::OK,
                    json!({"cluster_id": format!("demo-{}", state.clusters)}),
                )
            }
            _ => refuse("INVALID_PARAMETER_VALUE", "Cluster nope does not exist"),
        };
        let mut response = Response::new(Full::from(body.to_string()));
        *response.status_mut() = status;
        response.headers_mut().insert(
            "content-type",
            http::HeaderValue::from_static("application/json"),
        );
        response
    }
}

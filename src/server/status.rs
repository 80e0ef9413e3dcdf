//! The server at one moment: for `GET /status`, the status page and the gauges.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::Server;
use crate::body::Resource;
use crate::gate::GateStatus;
use crate::policy::readiness::State;
use crate::saved::{self, Damage, Head, Listing, Store};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub shutting_down: bool,
    pub upstreams: Vec<UpstreamStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    /// The forward proxy's, for an upstream with `intercept`.
    pub listen: Option<SocketAddr>,
    pub waiting: i64,
    #[serde(flatten)]
    pub gate: GateStatus,
}

/// A saved write as it is listed: no query, header or body.
#[derive(Debug, Serialize)]
pub struct SavedWrite {
    pub id: String,
    /// `undelivered`, `in_flight`, `replaced` or `damaged`.
    pub state: &'static str,
    pub saved_at: Option<String>,
    pub upstream: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub bytes: u64,
    pub problem: Option<String>,
}

/// Blocks. With `verify`, each file is read to its end and checked.
pub fn saved_writes(store: &Store, listings: Vec<Listing>, verify: bool) -> Vec<SavedWrite> {
    let describe = |Listing {
                        id,
                        size,
                        in_flight,
                    }| {
        let read = || -> Result<Head, Damage> {
            if verify {
                Ok(saved::read(store.open(&id)?)?.0)
            } else {
                store.head(&id)
            }
        };
        let (head, problem) = match read() {
            Ok(head) => (Some(head), None),
            // It was delivered between being listed and being read.
            Err(Damage::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => return None,
            Err(damage) => (store.head(&id).ok(), Some(damage.to_string())),
        };
        let state = match &head {
            Some(_) if problem.is_none() && in_flight => "in_flight",
            Some(head) if problem.is_none() && store.is_replaced(&id, head).unwrap_or(false) => {
                "replaced"
            }
            Some(_) if problem.is_none() => "undelivered",
            _ => "damaged",
        };
        let field = |field: fn(&Head) -> &str| head.as_ref().map(|head| field(head).to_owned());
        Some(SavedWrite {
            saved_at: field(|head| &head.saved_at),
            upstream: field(|head| &head.upstream),
            method: field(|head| &head.method),
            path: field(Head::path),
            bytes: head.as_ref().map_or(size, |head| head.body_length),
            id,
            state,
            problem,
        })
    };
    listings.into_iter().filter_map(describe).collect()
}

impl Server {
    pub fn status(&self) -> Status {
        let sites = self.sites();
        let upstreams = sites.iter().map(|site| UpstreamStatus {
            name: site.service.config.name.to_string(),
            listen: site.address().or(self.forward_proxy),
            waiting: site.service.metrics.waiting.get(),
            gate: site.service.status(),
        });
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            shutting_down: self.stopping.load(Relaxed),
            upstreams: upstreams.collect(),
        }
    }

    /// Gauges are read off the state when they are asked for, so none can drift or outlive its endpoint.
    pub async fn render_metrics(&self) -> String {
        let (metrics, quota) = (&self.shared.metrics, &self.shared.quota);
        metrics
            .undelivered
            .set(self.count_undelivered().await as i64);
        metrics
            .buffered
            .with_label_values(&["memory"])
            .set(quota.used(Resource::Memory) as i64);
        metrics
            .buffered
            .with_label_values(&["disk"])
            .set(quota.used(Resource::Disk) as i64);
        [
            &metrics.upstream_ready,
            &metrics.upstream_state,
            &metrics.endpoint_ready,
        ]
        .iter()
        .for_each(|gauges| gauges.reset());
        for site in self.sites().iter() {
            let (name, status) = (&*site.service.config.name, site.service.status());
            metrics
                .upstream_ready
                .with_label_values(&[name])
                .set((status.state == State::Ready).into());
            for state in [State::Ready, State::Waiting, State::Blocked, State::Paused] {
                metrics
                    .upstream_state
                    .with_label_values(&[name, &state.to_string()])
                    .set((status.state == state).into());
            }
            // Intercepted hosts come from traffic, so they never become labels.
            for endpoint in status
                .endpoints
                .iter()
                .filter(|_| site.service.config.intercept.is_empty())
            {
                metrics
                    .endpoint_ready
                    .with_label_values(&[name, &endpoint.url])
                    .set((endpoint.state == State::Ready).into());
            }
        }
        metrics.render()
    }
}

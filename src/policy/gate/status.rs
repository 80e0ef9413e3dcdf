//! A gate at one moment, as `GET /status` shows it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::policy::readiness::State;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GateStatus {
    pub state: State,
    pub reason: String,
    pub endpoints: Vec<EndpointStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EndpointStatus {
    pub url: String,
    /// Present if the URL's name has several addresses, each of which is an endpoint.
    pub address: Option<IpAddr>,
    pub fallback: bool,
    /// Why traffic is kept from it although it may be ready.
    pub set_aside: Option<String>,
    pub state: State,
    pub passes: u32,
    /// Zero without probes.
    pub passes_needed: u32,
    pub reason: String,
    /// Whether each round passed, oldest first.
    pub recent_probes: Vec<bool>,
}

impl GateStatus {
    /// The reason, down to an endpoint's own if the gate's is only a count.
    pub fn cause(&self) -> String {
        let unready = self
            .endpoints
            .iter()
            .find(|endpoint| endpoint.state != State::Ready);
        match unready.filter(|_| self.endpoints.len() > 1 && self.state == State::Waiting) {
            Some(endpoint) => format!("{}; {}: {}", self.reason, endpoint.url, endpoint.reason),
            None => self.reason.clone(),
        }
    }
}

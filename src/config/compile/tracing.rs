//! Where spans are sent, and for which requests.

use std::sync::Arc;

use super::listeners::Listeners;
use super::rules;
use super::tls::Tls;
use super::upstream::{Transport, base_url};
use crate::config::file::values::Located;
use crate::config::file::{self, Protocol};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::url::BaseUrl;

/// Where OTLP over HTTP takes spans.
pub const TRACES_PATH: &str = "/v1/traces";
const GRPC_PORT: u16 = 4317;

#[derive(Debug)]
pub struct Tracing {
    /// Without `TRACES_PATH`.
    pub collector: BaseUrl,
    pub transport: Arc<Transport>,
    pub service_name: String,
    /// The share of requests without a `traceparent` that are traced.
    pub sample: f64,
}

impl Tracing {
    pub(super) fn compile(
        written: &Located<file::Tracing>,
        listeners: &Listeners,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Fault> {
        let Some(endpoint) = &written.endpoint else {
            return Err(written.fault(
                "`tracing` needs an `endpoint`\nadd one, such as `endpoint: http://127.0.0.1:4318`",
            ));
        };
        if endpoint.starts_with("grpc") && endpoint.contains("://") {
            return Err(endpoint.fault(
                "OTLP over gRPC is not supported\nuse the collector's HTTP endpoint, usually on port 4318",
            ));
        }
        let mut collector = base_url(endpoint, inputs)?;
        listeners.refuse_as_collector(&collector, endpoint)?;
        if let Some(base) = collector.path.strip_suffix(TRACES_PATH) {
            collector.path = base.to_owned();
        }
        if collector.port() == GRPC_PORT {
            warnings.push(endpoint.fault(
                "this is the usual port of OTLP over gRPC, and abide speaks OTLP over HTTP\nits usual port is 4318",
            ));
        }
        if let Some(sample) = &written.sample
            && !(0.0..=1.0).contains(&sample.value)
        {
            return Err(sample.fault("this number is out of range\nwrite a share from 0 to 1"));
        }
        let service_name = match &written.service_name {
            Some(name) if name.trim().is_empty() => {
                return Err(name.fault("the name is empty\ngive it a value, or remove the key"));
            }
            Some(name) => name.trim(),
            None => "abide",
        };
        let transport = Transport {
            protocol: Protocol::Http1,
            tls: Tls::compile(&written.tls, inputs)?,
            set_headers: rules::header_values(&written.headers)?,
            ..Transport::default()
        };
        Ok(Self {
            collector,
            transport: Arc::new(transport),
            service_name: service_name.to_owned(),
            sample: written.sample.as_ref().map_or(1.0, |sample| sample.value),
        })
    }
}

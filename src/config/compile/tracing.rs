//! Where spans are sent, and for which requests. What `tracing` leaves out is taken from OpenTelemetry's variables.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use opentelemetry_semantic_conventions::resource::SERVICE_NAME;
use percent_encoding::percent_decode_str;

use super::listeners::Listeners;
use super::rules;
use super::tls::Tls;
use super::upstream::{Transport, base_url};
use crate::config::file::values::{Entries, Located, Text};
use crate::config::file::{self, Protocol};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::load::node::Origin;
use crate::config::url::BaseUrl;

/// Where OTLP over HTTP takes spans.
pub const TRACES_PATH: &str = "/v1/traces";
const GRPC_PORT: u16 = 4317;

#[derive(Debug)]
pub struct Tracing {
    /// Whether a variable has switched tracing off.
    pub is_disabled: bool,
    pub collector: BaseUrl,
    /// Under the collector's base path.
    pub target: Uri,
    pub transport: Arc<Transport>,
    pub timeout: Duration,
    /// The resource's attributes. Of two with one key, the later counts.
    pub resource: Vec<(String, String)>,
    /// The share of requests that are traced.
    pub sample: f64,
    /// Whether a request's `traceparent` decides instead, if it has one.
    pub follows_parent: bool,
}

/// The variables for one of the exporter's settings. That for traces comes first.
macro_rules! otlp {
    ($setting:literal) => {
        variable(concat!("OTEL_EXPORTER_OTLP_TRACES_", $setting))
            .or_else(|| variable(concat!("OTEL_EXPORTER_OTLP_", $setting)))
    };
}

impl Tracing {
    pub(super) fn compile(
        written: &Located<file::Tracing>,
        listeners: &Listeners,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Fault> {
        let usual_endpoint = otlp!("ENDPOINT");
        let Some(endpoint) = written.endpoint.as_ref().or(usual_endpoint.as_ref()) else {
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
        let mut target = Uri::from_static(TRACES_PATH);
        if endpoint.origin == Origin::Flag("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            // This one is the whole URL.
            target = std::mem::take(&mut collector.path)
                .parse()
                .unwrap_or_default();
        } else if let Some(base) = collector.path.strip_suffix(TRACES_PATH) {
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
        if let Some(name) = written
            .service_name
            .as_ref()
            .filter(|name| name.trim().is_empty())
        {
            return Err(name.fault("the name is empty\ngive it a value, or remove the key"));
        }
        let service_name = written
            .service_name
            .clone()
            .or_else(|| variable("OTEL_SERVICE_NAME"));
        let service_name = service_name.map(|name| (SERVICE_NAME.into(), name.trim().into()));
        let attributes = pairs(variable("OTEL_RESOURCE_ATTRIBUTES")).into_iter();
        let attributes = attributes.map(|(key, value)| (key.value, value.value));

        // The variables' token and certificates are meant for the collector that the variables name, if they name one.
        let usual = usual_endpoint
            .as_ref()
            .and_then(|url| BaseUrl::parse(url).ok());
        let is_usual = usual.is_none_or(|usual| usual.host() == collector.host());
        let (follows_parent, sample) = match &written.sample {
            Some(sample) => (true, sample.value),
            None => sampler(),
        };
        let millis = otlp!("TIMEOUT").and_then(|millis| millis.parse().ok());
        let is = |name, value| variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
        Ok(Self {
            is_disabled: is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none"),
            collector,
            target,
            transport: Arc::new(transport(written, is_usual, inputs)?),
            timeout: Duration::from_millis(millis.filter(|millis| *millis > 0).unwrap_or(5_000)),
            resource: [(SERVICE_NAME.into(), "abide".into())]
                .into_iter()
                .chain(attributes)
                .chain(service_name)
                .collect(),
            sample,
            follows_parent,
        })
    }
}

fn transport(
    written: &file::Tracing,
    takes_variables: bool,
    inputs: &mut Inputs,
) -> Result<Transport, Fault> {
    let mut tls = written.tls.clone();
    let mut headers = Vec::new();
    if takes_variables {
        headers = pairs(otlp!("HEADERS"));
        tls.ca = tls.ca.or_else(|| otlp!("CERTIFICATE"));
        if tls.cert.is_none() && tls.key.is_none() {
            (tls.cert, tls.key) = (otlp!("CLIENT_CERTIFICATE"), otlp!("CLIENT_KEY"));
        }
    }
    let mut set_headers = rules::header_values(&Entries(headers))?;
    set_headers.extend(rules::header_values(&written.headers)?);
    Ok(Transport {
        protocol: Protocol::Http1,
        tls: Tls::compile(&tls, inputs)?,
        set_headers,
        ..Transport::default()
    })
}

/// An empty variable counts as unset. A fault in its value names it, as one in a flag does.
fn variable(name: &'static str) -> Option<Text> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(Text {
        value,
        origin: Origin::Flag(name),
        expanded: true,
    })
}

/// A list such as `team=data%20eng,tier=1`.
fn pairs(list: Option<Text>) -> Vec<(Text, Text)> {
    let Some(list) = list else {
        return Vec::new();
    };
    let decode = |text: &str| Text {
        value: percent_decode_str(text.trim()).decode_utf8_lossy().into(),
        ..list.clone()
    };
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}

/// Whether `OTEL_TRACES_SAMPLER` follows the parent, and its share. One that is unknown is the default.
fn sampler() -> (bool, f64) {
    let name = variable("OTEL_TRACES_SAMPLER").map_or(String::new(), |name| name.to_lowercase());
    let ratio = variable("OTEL_TRACES_SAMPLER_ARG").and_then(|ratio| ratio.parse().ok());
    let share = match name.trim_start_matches("parentbased_") {
        "always_on" => 1.0,
        "always_off" => 0.0,
        "traceidratio" => ratio
            .filter(|ratio| (0.0..=1.0).contains(ratio))
            .unwrap_or(1.0),
        _ => return (true, 1.0),
    };
    (name.starts_with("parentbased_"), share)
}

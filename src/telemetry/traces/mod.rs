//! OpenTelemetry traces: a span for each request, and under it one for each attempt and each wait.

mod attributes;
mod propagation;
mod queue;
mod request;
mod tracer;

pub use self::request::RequestTrace;
pub use self::tracer::{Tracer, Traces};

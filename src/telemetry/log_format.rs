//! The shape of a log line. Programs parse it, so it is not left to the library's defaults.

use std::fmt;
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent};

use super::text::printable;
use crate::config::LogFormat;

/// The function gives the format that is in force.
pub struct LineFormat<F>(pub F);

impl<F: Fn() -> LogFormat> FormatEvent<Registry, DefaultFields> for LineFormat<F> {
    fn format_event(
        &self,
        _: &FmtContext<'_, Registry, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        writer.write_str(&line(self.0(), *event.metadata().level(), fields.0))
    }
}

pub fn line(format: LogFormat, level: Level, mut fields: Map<String, Value>) -> String {
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let message = fields.shift_remove("message").unwrap_or_default();
    if format == LogFormat::Json {
        let mut object = Map::new();
        object.insert("time".into(), time.into());
        object.insert("level".into(), level.as_str().to_lowercase().into());
        object.insert("message".into(), message);
        object.extend(fields);
        return format!("{}\n", Value::Object(object));
    }
    let mut line = format!("{time} {level:<5} {}", message.as_str().unwrap_or_default());
    for (key, value) in fields {
        line += &match value.as_str() {
            Some(text) if !text.is_empty() && !text.contains([' ', '"', '=']) => {
                format!(" {key}={text}")
            }
            _ => format!(" {key}={value}"),
        };
    }
    printable(&line) + "\n"
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

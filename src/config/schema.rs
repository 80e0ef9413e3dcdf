//! The JSON Schema of the configuration file, generated from the types in `file`.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::file::File;

fn strict() -> Schema {
    SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<File>()
}

/// Accepts what the loader accepts, so that an editor flags no valid file.
pub fn generate() -> Schema {
    let mut schema = strict();
    schemars::transform::Transform::transform(&mut RecursiveTransform(loosen), &mut schema);
    schema.insert("title".into(), "abide configuration".into());
    schema.insert("patternProperties".into(), json!({"^x-": true}));
    schema
}

/// Lets one item stand for a list, and any scalar for text, as `load::de` does.
fn loosen(schema: &mut Schema) {
    schema.remove("default");
    schema.remove("format");
    let Some(types) = schema.get("type").cloned() else {
        return;
    };
    let is = |name: &str| {
        types == name
            || types
                .as_array()
                .is_some_and(|list| list.contains(&name.into()))
    };
    if is("array") && schema.get("$comment").is_none() {
        // The comment keeps the recursion from wrapping the new list again.
        let items = schema.remove("items").unwrap_or(Value::Bool(true));
        schema.remove("type");
        let list = json!({"$comment": "a list", "type": ["array", "null"], "items": items});
        schema.insert("anyOf".into(), json!([list, items]));
    } else if is("string") && schema.get("enum").is_none() && schema.get("const").is_none() {
        schema.insert("type".into(), json!(["string", "number", "boolean"]));
    } else if let Some(name) = ["integer", "number", "boolean"]
        .into_iter()
        .find(|name| is(name))
    {
        // Quoted, or a `${...}`.
        schema.insert("type".into(), json!([name, "string"]));
    }
}

/// Where a key that turned up in the wrong place belongs, if only one section has it.
pub(super) fn home_of(key: &str) -> Option<String> {
    let schema = strict();
    let sections = schema
        .get("definitions")?
        .as_object()?
        .iter()
        .map(|(name, section)| (name.as_str(), section));
    let homes: Vec<&str> = sections
        .chain([("File", schema.as_value())])
        .filter(|(_, section)| section["properties"].get(key).is_some())
        .map(|(name, _)| name)
        .collect();
    Some(match homes[..] {
        ["File"] => "at the top level".into(),
        ["Upstream"] => "under an upstream's name".into(),
        ["Rule"] => "in a rule under `retry.rules`".into(),
        ["Route"] => "in a route under `routes`".into(),
        ["Probe"] => "in a probe under `readiness.probes`".into(),
        ["Retry", "Route"] | ["Route", "Retry"] => "under `retry`".into(),
        [
            section @ ("Retry" | "Readiness" | "Backoff" | "Limits" | "Timeouts" | "Tls" | "Log"
            | "Shutdown"),
        ] => {
            format!("under `{}`", section.to_lowercase())
        }
        _ => return None,
    })
}

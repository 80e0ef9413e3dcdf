//! Gives a document's text the types that its fields ask for.
//!
//! It is lenient about form: a quoted number is a number, one value is a one-item list, and an empty value is
//! an absent one. It is strict about keys: an unknown one is an error.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::diagnostic::{Fault, QUOTE_IT};
use super::node::{Node, Origin, Value};

/// Asks for `PROVENANCE` to be set. See `values::Located`.
pub const LOCATED: &str = "$located";
/// Asks for `visit_none` if the value is the word `none`. See `values::OrNone`.
pub const OR_NONE: &str = "$or_none";

thread_local! {
    /// Carries a node's provenance to `Located`, which serde's data model has no way to do.
    pub static PROVENANCE: std::cell::Cell<(Origin, bool)> = const { std::cell::Cell::new((Origin::Node(0), false)) };
}

pub fn from_node<T: DeserializeOwned>(node: &Node) -> Result<T, Fault> {
    T::deserialize(node)
}

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::from_lines(&message.to_string())
    }

    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn invalid_value(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::new(format!("out of range: expected {expected}"))
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::new("unknown value").suggest(variant, expected.iter().copied())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let mut fault = Self::new(format!("unknown key `{}`", field.escape_debug()))
            .suggest(field, expected.iter().copied());
        let misspelled = expected
            .iter()
            .any(|known| strsim::damerau_levenshtein(field, known) <= 1);
        if !misspelled {
            fault.unknown_key = Some(field.to_owned());
        }
        fault
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("`{field}` is missing")).help(format!("add `{field}:` here"))
    }
}

impl Node {
    /// Puts any fault at this node.
    fn blame<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|fault| fault.at(self.origin))
    }

    fn scalar(&self, expected: &str) -> Result<&str, Fault> {
        let fault = match &self.value {
            Value::Null(text) if text.is_empty() => {
                Fault::new(format!("expected {expected}, found nothing"))
                    .help(format!("`#` starts a comment; {QUOTE_IT}"))
            }
            Value::Text(text) | Value::Null(text) => return Ok(text),
            Value::Map(_) => Fault::new(format!("expected {expected}, found a map")).help(format!(
                "YAML reads `a: b` and `{{a}}` as a map; {QUOTE_IT}"
            )),
            Value::List(_) => {
                Fault::new(format!("expected {expected}, found a list")).help(QUOTE_IT)
            }
        };
        Err(fault.at(self.origin))
    }

    fn number<T: std::str::FromStr>(&self, expected: &str) -> Result<T, Fault> {
        let digits = self.scalar(expected)?.trim().replace('_', "");
        self.blame(
            digits
                .parse()
                .map_err(|_| Fault::new(format!("expected {expected}"))),
        )
    }

    fn entries(&self, help: impl FnOnce() -> String) -> Result<&[(Node, Node)], Fault> {
        let help = match &self.value {
            Value::Map(entries) => return Ok(entries),
            Value::Null(_) => return Ok(&[]),
            Value::Text(text)
                if text
                    .split_once(':')
                    .is_some_and(|(_, rest)| !rest.starts_with("//")) =>
            {
                "write `key: value`, with a space after the colon".into()
            }
            Value::Text(_) | Value::List(_) => help(),
        };
        Err(Fault::new("expected a map").help(help).at(self.origin))
    }
}

/// An absent part of a matcher matches everything, so one that was left empty by accident must not count as absent.
fn refuse_empty(section: &str, entries: &[(Node, Node)]) -> Result<(), Fault> {
    let widens = |(key, value): &&(Node, Node)| {
        let key = key.text().unwrap_or_default();
        let selects = section.ends_with("Matcher")
            || (matches!(section, "Rule" | "Route") && matches!(key, "request" | "response"));
        let empty = match &value.value {
            Value::Null(_) => true,
            Value::List(items) => items.is_empty() && key != "not",
            Value::Text(_) | Value::Map(_) => false,
        };
        selects && empty
    };
    let Some((key, _)) = entries.iter().find(widens) else {
        return Ok(());
    };
    let fault = Fault::new(format!(
        "`{}` is empty, so it would match everything",
        key.text().unwrap_or_default()
    ));
    key.blame(Err(fault.help(
        "`#` starts a comment, so use single quotes around such text; or remove the key",
    )))
}

impl<'de> IntoDeserializer<'de, Fault> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for &'de Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            Value::Map(_) => self.deserialize_map(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Text(_) | Value::Null(_) => self.deserialize_str(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.blame(visitor.visit_borrowed_str(self.scalar("text")?))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let word = self.scalar("true or false")?.trim().to_lowercase();
        self.blame(match word.as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(Fault::new("expected true or false")),
        })
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.blame(visitor.visit_u32(self.number("a whole number")?))
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.blame(visitor.visit_f64(self.number("a number")?))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.blame(visitor.visit_some(self))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        PROVENANCE.set((self.origin, self.expanded));
        let off = name == OR_NONE
            && self
                .text()
                .is_some_and(|text| text.trim().eq_ignore_ascii_case("none"));
        self.blame(if off {
            visitor.visit_none()
        } else {
            visitor.visit_newtype_struct(self)
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = match &self.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self),
        };
        self.blame(visitor.visit_seq(SeqDeserializer::new(items.iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let entries = self.entries(|| {
            "this is a map by name: write each name, a colon, and then its value, with no `-`"
                .into()
        })?;
        self.blame(visitor.visit_map(MapDeserializer::new(
            entries.iter().map(|(key, value)| (key, value)),
        )))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        section: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let entries = self.entries(|| match (section, self.text()) {
            ("Upstream", Some(_)) => {
                "an upstream has a name with its keys under it, as in `api: {url: ...}`".into()
            }
            ("Admin" | "Budget" | "ForwardProxy", _) => {
                format!("write `none`, or a map with {}", fields.join(" or "))
            }
            _ => format!(
                "write `key: value` pairs; the keys here are {}",
                fields.join(", ")
            ),
        })?;
        // Checked here because an entry with an empty value never reaches the visitor.
        if let Some((key, _)) = entries
            .iter()
            .find(|(key, _)| !fields.contains(&key.text().unwrap_or_default()))
        {
            return key.blame(Err(de::Error::unknown_field(
                key.text().unwrap_or_default(),
                fields,
            )));
        }
        refuse_empty(section, entries)?;
        let given = entries
            .iter()
            .filter(|(_, value)| !matches!(value.value, Value::Null(_)));
        self.blame(visitor.visit_map(MapDeserializer::new(given.map(|(key, value)| (key, value)))))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let word = self.scalar("a word")?.trim().to_lowercase();
        self.blame(visitor.visit_enum(word.into_deserializer()))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

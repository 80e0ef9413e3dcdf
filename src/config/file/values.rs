//! The kinds of value that a configuration holds, how each is read, and its JSON Schema.
//!
//! A message's second line is its remedy.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use crate::config::address::ListenAddress;
use crate::config::load::de::{LOCATED, OR_NONE, PROVENANCE};
use crate::config::load::diagnostic::Fault;
use crate::config::load::node::Origin;
use crate::policy::delay::parse_duration;

/// Stands for "no limit" where a duration is needed. Small enough to add to any `Instant`.
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Makes a type's schema inline.
macro_rules! schema {
    ($type:ident $(<$($param:ident),*>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$($param: JsonSchema),*>)? JsonSchema for $type$(<$($param),*>)? {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn inline_schema() -> bool {
                true
            }
            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

/// Reads a type from a scalar's text.
macro_rules! scalar {
    ($type:ident, $schema:tt, $parse:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<_, &'static str> = $parse;
                deserializer.deserialize_str(Parse(parse)).map(Self)
            }
        }
        schema!($type, |_| json_schema!($schema));
    };
}

/// Parses inside the visitor, so that an error lands on the scalar and not on the map around it.
struct Parse<T>(fn(&str) -> Result<T, &'static str>);

impl<T> Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text.trim()).map_err(E::custom)
    }
}

/// A duration, which may be zero.
#[derive(Debug, Clone, Copy)]
pub struct Span(pub Duration);
scalar!(Span, {"type": "string", "examples": ["200ms", "25s", "5m"]}, parse_span);

fn parse_span(text: &str) -> Result<Duration, &'static str> {
    match parse_duration(text) {
        Some(duration) if duration <= FOREVER => Ok(duration),
        Some(_) => Err("this duration is too long\nthe most is ten years"),
        None if text.parse::<f64>().is_ok_and(|n| n >= 0.0) => {
            Err("a duration needs a unit\nadd ms, s, m or h, as in `30s`")
        }
        None if text == "none" => {
            Err("this duration must be finite\ngive a long one, such as `1h`")
        }
        None => {
            Err("expected a duration\nwrite a number and ms, s, m or h, as in `200ms` or `1m30s`")
        }
    }
}

/// A duration above zero.
#[derive(Debug, Clone, Copy)]
pub struct Period(pub Duration);
scalar!(Period, {"type": "string", "examples": ["200ms", "25s", "5m"]}, parse_period);

fn parse_period(text: &str) -> Result<Duration, &'static str> {
    match parse_span(text)? {
        Duration::ZERO => Err("this duration must be above zero\nthe least is `1ms`"),
        period => Ok(period),
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        period.0
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Size(pub u64);
scalar!(Size, {"type": "string", "examples": ["256KiB", "1MiB"]}, parse_size);

fn parse_size(text: &str) -> Result<u64, &'static str> {
    if text.parse::<f64>().is_ok() {
        return Err("a size needs a unit\nadd B, KiB, MiB or GiB, as in `256KiB`");
    }
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) => Ok(size.0),
        Err(_) => Err("expected a size\nwrite a number and B, KiB, MiB or GiB, as in `256KiB`"),
    }
}

/// A whole number above zero.
#[derive(Debug, Clone, Copy)]
pub struct Count(pub u32);
scalar!(Count, {"type": "integer", "minimum": 1}, parse_count);

impl From<Count> for u32 {
    fn from(count: Count) -> Self {
        count.0
    }
}

fn parse_count(text: &str) -> Result<u32, &'static str> {
    text.replace('_', "")
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or("expected a whole number above zero\nthe least is 1")
}

/// A number of endpoints, or `None` for all of them.
#[derive(Debug, Clone, Copy)]
pub struct Quorum(pub Option<u32>);
scalar!(Quorum, {"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]}, |text| match text {
    "all" => Ok(None),
    _ => parse_count(text).map(Some).map_err(|_| "expected a number of endpoints\nwrite 1 or more, or `all`"),
});

/// A number of threads, or `None` for one per core.
#[derive(Debug, Clone, Copy)]
pub struct Workers(pub Option<u32>);
scalar!(Workers, {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 256}, {"const": "auto"}]}, |text| match text {
    "auto" => Ok(None),
    _ => parse_count(text).ok().filter(|count| *count <= 256).map(Some).ok_or("expected a number of workers\nwrite 1 to 256, or `auto`"),
});

#[derive(Debug, Clone)]
pub struct Address(pub ListenAddress);
scalar!(Address, {"type": "string", "examples": ["127.0.0.1:8080", "unix:/run/abide.sock"]}, ListenAddress::parse);

#[derive(Debug, Clone)]
pub struct Status(pub RangeInclusive<u16>);
scalar!(Status, {"type": "string", "examples": ["400", "5xx", "420-429"]}, parse_status);

fn parse_status(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    const INVALID: &str = "invalid status\nwrite a code from 100 to 599, a class such as `5xx`, \
                           a rising range such as `420-429`, or a list such as `[500, 502]`";
    let code = |text: &str| match text.trim().parse() {
        Ok(code @ 100..=599) => Ok(code),
        _ => Err(INVALID),
    };
    if let Some(class) = text.to_lowercase().strip_suffix("xx") {
        let first = code(&format!("{class}00"))?;
        return Ok(first..=first + 99);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = code(first)?..=code(last)?;
    if range.is_empty() {
        return Err(INVALID);
    }
    Ok(range)
}

/// An HTTP method.
#[derive(Debug, Clone)]
pub struct Verb(pub http::Method);
scalar!(Verb, {"type": "string", "examples": ["GET", "POST"]}, |text| {
    text.to_ascii_uppercase().parse().map_err(|_| "invalid HTTP method\nwrite one word, or a list such as `[GET, POST]`")
});

/// A value, and where it was written.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    pub origin: Origin,
    /// Whether `${...}` went into it, so that it must not be shown.
    pub expanded: bool,
}
schema!(Located<T>, |generator| generator.subschema_for::<T>());

pub type Text = Located<String>;

impl<T> Located<T> {
    /// An error at this value. A second line in the message is the remedy.
    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::from_lines(&message.into()).at(self.origin)
    }

    /// Another value, as if it had been written here.
    pub fn with_value<U>(&self, value: U) -> Located<U> {
        Located {
            value,
            origin: self.origin,
            expanded: self.expanded,
        }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let located =
            deserializer.deserialize_newtype_struct(LOCATED, LocatedVisitor(PhantomData))?;
        located.ok_or_else(|| de::Error::custom("expected a value"))
    }
}

/// A value, or the word `none`.
#[derive(Debug, Clone, Copy)]
pub struct OrNone<T>(pub Option<T>);
schema!(
    OrNone<T>,
    |generator| json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": "none"}]})
);

impl OrNone<Period> {
    pub fn duration(self) -> Option<Duration> {
        self.0.map(Into::into)
    }

    pub fn or_forever(self) -> Duration {
        self.duration().unwrap_or(FOREVER)
    }
}

impl OrNone<Count> {
    pub fn count(self) -> Option<u32> {
        self.0.map(Into::into)
    }

    pub fn count_or_max(self) -> usize {
        self.count().map_or(usize::MAX, |count| count as usize)
    }
}

impl OrNone<Size> {
    pub fn bytes_or_max(self) -> u64 {
        self.0.map_or(u64::MAX, |size| size.0)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrNone<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let located =
            deserializer.deserialize_newtype_struct(OR_NONE, LocatedVisitor(PhantomData))?;
        Ok(Self(located.map(|located| located.value)))
    }
}

/// Reads a `Located`, or nothing for the word `none`.
struct LocatedVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for LocatedVisitor<T> {
    type Value = Option<Located<T>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        deserializer: D,
    ) -> Result<Self::Value, D::Error> {
        let (origin, expanded) = PROVENANCE.get();
        Ok(Some(Located {
            value: T::deserialize(deserializer)?,
            origin,
            expanded,
        }))
    }
}

/// A map with the user's own keys, in the order written.
#[derive(Debug, Clone)]
pub struct Entries<V>(pub Vec<(Text, V)>);
schema!(
    Entries<V>,
    |generator| json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<V>()})
);

impl<V> Default for Entries<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// A short form that is one word, or a long form that is a map.
#[derive(Debug, Clone)]
pub enum Either<S, M> {
    Short(S),
    Long(M),
}
schema!(Either<S, M>, |generator| json_schema!({"anyOf": [generator.subschema_for::<S>(), generator.subschema_for::<M>()]}));

impl<'de, S: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Either<S, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherVisitor(PhantomData))
    }
}

struct EitherVisitor<S, M>(PhantomData<(S, M)>);

impl<'de, S: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for EitherVisitor<S, M> {
    type Value = Either<S, M>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value or a map")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        S::deserialize(de::IntoDeserializer::into_deserializer(text)).map(Either::Short)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Either::Long)
    }
}

/// Text, in lists and maps of any shape.
#[derive(Debug, Clone, serde::Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Tree {
    Text(String),
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

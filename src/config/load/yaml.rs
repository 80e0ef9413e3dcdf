//! Drives the YAML parser, and puts its errors into plain words.
//!
//! The parser gives a position only with an error. So to find a node's line, the text is parsed again and
//! made to fail at that node.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::diagnostic::{Diagnostic, Fault, QUOTE_IT};
use super::node::{Node, Origin, Value};

/// What a document may grow to once its aliases are written out.
const MAX_NODES: u32 = 200_000;
const MAX_TEXT: usize = 8 << 20;

/// The root of each document that is not empty.
pub fn parse(name: &str, text: &str) -> Result<Vec<Node>, Diagnostic> {
    let explain = |error| syntax_error(name, text, &error);
    // The first pass finds the numbers and booleans. The second asks for those as they were spelled.
    let mut first = Reader::default();
    first.read(text).map_err(explain)?;
    let mut second = Reader {
        typed: first.typed,
        ..Reader::default()
    };
    second.read(text).map_err(explain)
}

/// The line and column of a node.
pub fn locate(text: &str, id: u32) -> Option<(usize, usize)> {
    let mut reader = Reader {
        stop_at: Some(id),
        ..Reader::default()
    };
    let location = reader.read(text).err()?.location()?;
    Some((location.line(), location.column()))
}

/// Names the likely mistake behind a parser's error. Its errors have no types, only text, which
/// `tests/it/bad_input.rs` and `tests/it/config.rs` pin.
fn syntax_error(name: &str, text: &str, error: &serde_yaml::Error) -> Diagnostic {
    let full = error.to_string();
    let at = error
        .location()
        .map_or((1, 1), |location| (location.line(), location.column()));
    let line = text.lines().nth(at.0.saturating_sub(1)).unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let message = full.split(" at line ").next().unwrap_or(&full);
    let message = message.rsplit_once(OWN).map_or(message, |(_, own)| own);
    let fault = if message.contains("duplicate key") {
        Fault::new(message).help("remove one of the two, or merge them")
    } else if message.contains("repetition limit")
        || message.contains("recursion limit")
        || message.contains("aliases")
    {
        Fault::new("the file is nested too deeply, or its aliases expand too far")
            .help("use fewer levels of aliases")
    } else if indent.contains('\t')
        || line.chars().nth(at.1.saturating_sub(1)) == Some('\t')
        || message.contains("tab ")
    {
        Fault::new("YAML does not allow a tab here").help("indent with spaces")
    } else if full.contains("escape") || full.contains("hexadecimal") || full.contains("hexdecimal")
    {
        Fault::new("in double quotes, a backslash starts a YAML escape")
            .help("use single quotes, which keep backslashes")
    } else if text
        .lines()
        .take(at.0)
        .skip(at.0.saturating_sub(2))
        .any(|line| line.contains(":\u{a0}"))
    {
        Fault::new("on this line or the one above, a non-breaking space follows the colon")
            .help("retype it as an ordinary space")
    } else if line.starts_with("```") {
        Fault::new("this is a Markdown fence, not YAML").help("remove the line")
    } else if full.contains("alias") || full.contains("unknown anchor") {
        Fault::new("`*` starts an alias, and there is no such anchor").help(QUOTE_IT)
    } else if full.contains("flow") && line.contains('$') {
        Fault::new("inside braces or brackets, `{`, `[` and `,` end a value")
            .help("use single quotes around the value")
    } else {
        Fault::new(format!("invalid YAML: {message}"))
            .help(format!("check the indentation; {QUOTE_IT}"))
    };
    Diagnostic::at(fault, name, text, at)
}

/// Sets this module's messages apart from the key path that the parser puts before them.
const OWN: &str = "\u{1}";

fn refuse<E: de::Error>(message: impl fmt::Display) -> E {
    E::custom(format_args!("{OWN}{message}"))
}

/// One pass over the text.
#[derive(Default)]
struct Reader {
    nodes: u32,
    text_bytes: usize,
    /// The scalars that YAML takes for something other than a string, and whether that is null.
    typed: HashMap<u32, bool>,
    stop_at: Option<u32>,
}

impl Reader {
    /// The roots of the documents that are not empty.
    fn read(&mut self, text: &str) -> Result<Vec<Node>, serde_yaml::Error> {
        let mut roots = Vec::new();
        for document in serde_yaml::Deserializer::from_str(text) {
            let root = self.next(None).deserialize(document)?;
            if !matches!(root.value, Value::Null(_)) {
                roots.push(root);
            }
        }
        Ok(roots)
    }

    fn next<'a>(&'a mut self, earlier_keys: Option<&'a HashSet<String>>) -> Seed<'a> {
        Seed {
            reader: self,
            id: 0,
            earlier_keys,
        }
    }
}

/// Reads one node.
struct Seed<'a> {
    reader: &'a mut Reader,
    id: u32,
    /// Present when this node is a key.
    earlier_keys: Option<&'a HashSet<String>>,
}

impl Seed<'_> {
    /// Errors are raised from inside the visitor, because that is where the parser attaches a position.
    fn enter<E: de::Error>(&self, scalar: bool) -> Result<(), E> {
        if self.reader.stop_at == Some(self.id) {
            Err(refuse("found"))
        } else if self.reader.nodes > MAX_NODES || self.reader.text_bytes > MAX_TEXT {
            Err(refuse("too many aliases"))
        } else if self.earlier_keys.is_some() && !scalar {
            Err(refuse(
                "a value that starts with `{` or `[` is read as a map or a list",
            ))
        } else {
            Ok(())
        }
    }

    fn typed<E: de::Error>(self, null: bool) -> Result<Value, E> {
        self.enter(true)?;
        self.reader.typed.insert(self.id, null);
        Ok(if null {
            Value::Null(String::new())
        } else {
            Value::Text(String::new())
        })
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(mut self, deserializer: D) -> Result<Node, D::Error> {
        self.id = self.reader.nodes;
        self.reader.nodes += 1;
        let origin = Origin::Node(self.id);
        let value = match self.reader.typed.get(&self.id) {
            // An empty document has no scalar to spell.
            Some(true) if self.id == 0 => deserializer.deserialize_any(self),
            Some(_) => deserializer.deserialize_str(self),
            None => deserializer.deserialize_any(self),
        };
        Ok(Node::new(origin, value?))
    }
}

macro_rules! visit_typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Value, E> {
            self.typed(false)
        }
    )*};
}

impl<'de> Visitor<'de> for Seed<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.typed(true)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        self.typed(true)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.reader.text_bytes += text.len();
        self.enter(true)?;
        if self.earlier_keys.is_some_and(|keys| keys.contains(text)) {
            return Err(refuse(format_args!(
                "duplicate key `{}`",
                text.escape_debug()
            )));
        }
        let null = self.reader.typed.get(&self.id) == Some(&true);
        Ok(if null {
            Value::Null(text.to_owned())
        } else {
            Value::Text(text.to_owned())
        })
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Value, A::Error> {
        Err(refuse("`!` starts a tag, and abide has none"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        self.enter(false)?;
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.reader.next(None))? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        self.enter(false)?;
        let mut entries = Vec::new();
        let mut keys = HashSet::new();
        let mut merges = Vec::new();
        while let Some(key) = map.next_key_seed(self.reader.next(Some(&keys)))? {
            let value = map.next_value_seed(self.reader.next(None))?;
            match (key.text().unwrap_or_default(), value.value) {
                ("<<", Value::List(sources)) => {
                    merges.extend(sources.into_iter().map(|source| source.value))
                }
                ("<<", source) => merges.push(source),
                (name, inner) => {
                    keys.insert(name.to_owned());
                    entries.push((key, Node::new(value.origin, inner)));
                }
            }
        }
        for source in merges {
            let Value::Map(merged) = source else {
                return Err(refuse("`<<` merges only maps"));
            };
            for (key, value) in merged {
                let is_new = keys.insert(key.text().unwrap_or_default().to_owned());
                if is_new {
                    entries.push((key, value));
                }
            }
        }
        Ok(Value::Map(entries))
    }
}

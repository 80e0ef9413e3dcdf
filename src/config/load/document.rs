//! A YAML file as a tree of text.
//!
//! Scalars keep their spelling (`1.10` stays `1.10`) and take a type only when a field asks for one. Nodes are
//! numbered in reading order; to find a node's line, the file is read again and stopped at that number.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, Visitor};

use super::diagnostic::{Diagnostic, Fault};

pub const QUOTE_IT: &str = "if this is meant as text, use single quotes around it";

/// What a document may grow to once its aliases are written out.
const MAX_NODES: u32 = 200_000;
const MAX_TEXT: usize = 8 << 20;
/// The parser's time grows with the square of the bracket depth.
const MAX_BRACKETS: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Node(u32),
    Flag(&'static str),
    Preset,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
    /// Whether `${...}` went into it, so that it must not be shown.
    pub expanded: bool,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// Nothing, `~` or `null`, with its spelling.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn new(origin: Origin, value: Value) -> Self {
        Self {
            origin,
            value,
            expanded: false,
        }
    }

    pub fn empty() -> Self {
        Self::new(Origin::Node(0), Value::Map(Vec::new()))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Null(text) => Some(text),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(|item| item.set_origin(origin)),
            Value::Map(entries) => entries
                .iter_mut()
                .for_each(|(_, value)| value.set_origin(origin)),
            Value::Text(_) | Value::Null(_) => {}
        }
    }

    pub fn retain_keys(&mut self, keep: impl Fn(&str) -> bool) {
        if let Value::Map(entries) = &mut self.value {
            entries.retain(|(key, _)| keep(key.text().unwrap_or_default()));
        }
    }
}

#[derive(Debug)]
pub struct Document {
    pub name: String,
    pub text: String,
    pub root: Node,
}

impl Document {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let text = decode(name, bytes)?;
        if let Some(index) = text
            .lines()
            .position(|line| line.trim_start_matches([' ', '-']).starts_with('\u{a0}'))
        {
            let fault = Fault::new("this line is indented with non-breaking spaces")
                .help("retype them as ordinary spaces");
            return Err(Diagnostic::at(fault, name, &text, (index + 1, 1)));
        }
        let mut depth = 0usize;
        for byte in text.bytes() {
            depth = if b"[{".contains(&byte) {
                depth + 1
            } else {
                depth.saturating_sub(b"]}".contains(&byte).into())
            };
            if depth > MAX_BRACKETS {
                return Err(Diagnostic::unplaced(format!("{name} is nested too deeply")));
            }
        }
        let explain = |error| syntax_error(name, &text, &error);
        // The first reading finds the numbers and booleans; the second asks for those as they were spelled.
        let mut reader = Reader::default();
        reader.read(&text).map_err(explain)?;
        let mut roots = Reader {
            typed: reader.typed,
            ..Reader::default()
        }
        .read(&text)
        .map_err(explain)?
        .into_iter();
        let Some(root) = roots.next() else {
            let fault = Fault::new("the file is empty")
                .help("it needs `upstreams:`, a name under that, and a `url:`");
            return Err(Diagnostic::at(fault, name, &text, (1, 1)));
        };
        let document = Self {
            name: name.to_owned(),
            text,
            root,
        };
        match roots.next() {
            None => Ok(document),
            Some(second) => {
                let fault = Fault::new("the file holds more than one document")
                    .help("remove the `---` between them");
                Err(Diagnostic::new(fault.at(second.origin), Some(&document)))
            }
        }
    }

    /// The line and column of a node.
    pub fn locate(&self, id: u32) -> Option<(usize, usize)> {
        let location = Reader {
            stop_at: Some(id),
            ..Reader::default()
        }
        .read(&self.text)
        .err()?
        .location()?;
        Some((location.line(), location.column()))
    }
}

/// `None` if the bytes do not begin as UTF-16 does, with a byte order mark or without.
pub fn from_utf16(bytes: &[u8]) -> Option<Result<String, std::string::FromUtf16Error>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    Some(String::from_utf16(
        &bytes
            .as_chunks()
            .0
            .iter()
            .map(|pair| unit(*pair))
            .collect::<Vec<_>>(),
    ))
}

/// UTF-8 or UTF-16, with any line ending.
fn decode(name: &str, bytes: &[u8]) -> Result<String, Diagnostic> {
    let text = match from_utf16(bytes) {
        Some(text) => text.map_err(|_| 0),
        None => std::str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| error.valid_up_to()),
    };
    let text = text.map_err(|valid| {
        let fault = Fault::new("the file is not valid UTF-8 or UTF-16").help("save it as UTF-8");
        let source = String::from_utf8_lossy(bytes);
        Diagnostic::at(fault, name, &source, position(&source[..valid]))
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// The line and column at which `before` ends.
fn position(before: &str) -> (usize, usize) {
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// Turns the parser's message into one that names the trap.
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

#[derive(Default)]
struct Reader {
    nodes: u32,
    text_bytes: usize,
    /// The scalars that YAML takes for something other than a string, and whether that is null.
    typed: std::collections::HashMap<u32, bool>,
    stop_at: Option<u32>,
}

impl Reader {
    /// The roots of the documents that are not empty.
    fn read(&mut self, text: &str) -> Result<Vec<Node>, serde_yaml::Error> {
        let mut roots = Vec::new();
        for document in serde_yaml::Deserializer::from_str(text) {
            let root = self.next(None).deserialize(document)?;
            roots.extend((!matches!(root.value, Value::Null(_))).then_some(root));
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
        let (origin, typed) = (
            Origin::Node(self.id),
            self.reader.typed.get(&self.id).copied(),
        );
        let value = match typed {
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
        let (mut entries, mut keys, mut merges) = (Vec::new(), HashSet::new(), Vec::new());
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
            entries.extend(
                merged
                    .into_iter()
                    .filter(|(key, _)| keys.insert(key.text().unwrap_or_default().to_owned())),
            );
        }
        Ok(Value::Map(entries))
    }
}

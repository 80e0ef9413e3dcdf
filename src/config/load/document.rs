//! A configuration file, parsed.

use encoding_rs::{Encoding, UTF_8};

use super::diagnostic::{Diagnostic, Fault};
use super::node::{Node, Origin};
use super::yaml;

/// The parser's time grows with the square of the bracket depth.
const MAX_BRACKETS: usize = 1_000;

#[derive(Debug)]
pub struct Document {
    pub name: String,
    pub text: String,
    pub root: Node,
}

impl Document {
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let text = decode(name, bytes)?;
        if let Some(index) = text.lines().position(has_non_breaking_indent) {
            let fault = Fault::new("this line is indented with non-breaking spaces")
                .help("retype them as ordinary spaces");
            return Err(Diagnostic::at(fault, name, &text, (index + 1, 1)));
        }
        if bracket_depth(&text) > MAX_BRACKETS {
            return Err(Fault::new(format!("{name} is nested too deeply")).into());
        }
        let mut roots = yaml::parse(name, &text)?.into_iter();
        let Some(root) = roots.next() else {
            let fault = Fault::new("the file is empty")
                .help("add `defaults:`, or `upstreams:` with a name under that and a `url:`");
            return Err(Diagnostic::at(fault, name, &text, (1, 1)));
        };
        let document = Self {
            name: name.to_owned(),
            text,
            root,
        };
        if let Some(second) = roots.next() {
            let fault = Fault::new("the file holds more than one document")
                .help("remove the `---` between them");
            return Err(document.diagnose(fault.at(second.origin)));
        }
        Ok(document)
    }

    /// The tree without its `x-` keys, which only hold anchors for the rest of the file.
    pub fn without_anchors(&self) -> Node {
        let mut root = self.root.clone();
        root.retain_keys(|key| !key.starts_with("x-"));
        root
    }

    /// Gives a fault its line, if it lies in this file.
    pub fn diagnose(&self, fault: Fault) -> Diagnostic {
        let Some(Origin::Node(id)) = fault.origin else {
            return fault.into();
        };
        let position = yaml::locate(&self.text, id).unwrap_or((1, 1));
        Diagnostic::at(fault, &self.name, &self.text, position)
    }
}

/// The text, if a byte order mark says that it is UTF-16, as PowerShell's `>` writes. An error has it with U+FFFD for
/// what is malformed.
pub fn from_utf16(bytes: &[u8]) -> Option<Result<String, String>> {
    let (encoding, _) = Encoding::for_bom(bytes).filter(|(found, _)| *found != UTF_8)?;
    let (text, is_malformed) = encoding.decode_with_bom_removal(bytes);
    let text = text.into_owned();
    Some(if is_malformed { Err(text) } else { Ok(text) })
}

/// UTF-8, or UTF-16 with a byte order mark, and any line ending.
fn decode(name: &str, bytes: &[u8]) -> Result<String, Diagnostic> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 without its mark reads as UTF-8 that is full of NULs.
    let Some(bad) = text.find(|c| c == '\0' || (is_malformed && c == '\u{fffd}')) else {
        return Ok(text);
    };
    let lines = text[..bad].split('\n');
    let column = lines
        .clone()
        .next_back()
        .unwrap_or_default()
        .chars()
        .count()
        + 1;
    let fault = Fault::new("the file is not valid UTF-8").help("save it as UTF-8");
    Err(Diagnostic::at(fault, name, &text, (lines.count(), column)))
}

fn has_non_breaking_indent(line: &str) -> bool {
    line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
}

fn bracket_depth(text: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

//! A configuration file, parsed.

use super::diagnostic::{Diagnostic, Fault};
use super::node::{Node, Origin};
use super::{text, yaml};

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
        let text = text::decode(name, bytes)?;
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
                .help("it needs `upstreams:`, a name under that, and a `url:`");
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

    /// Gives a fault its line, if it lies in this file.
    pub fn diagnose(&self, fault: Fault) -> Diagnostic {
        let Some(Origin::Node(id)) = fault.origin else {
            return fault.into();
        };
        let position = yaml::locate(&self.text, id).unwrap_or((1, 1));
        Diagnostic::at(fault, &self.name, &self.text, position)
    }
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

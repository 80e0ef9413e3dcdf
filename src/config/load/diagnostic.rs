//! Configuration errors, and how they are shown.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::node::Origin;
use crate::redact;

pub const QUOTE_IT: &str = "if this is meant as text, use single quotes around it";

/// What is wrong, before its line is looked up. It never quotes a value, which may be an expanded secret.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    pub help: Option<String>,
    pub origin: Option<Origin>,
    /// A key that is unknown where it was written, and may belong in another section.
    pub unknown_key: Option<String>,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
            origin: None,
            unknown_key: None,
        }
    }

    /// Takes the first line as the message, and a second line as the remedy.
    pub fn from_lines(text: &str) -> Self {
        match text.split_once('\n') {
            Some((message, help)) => Self::new(message).help(help),
            None => Self::new(text),
        }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// Sets the origin, unless a more exact one is already set.
    pub fn at(self, origin: Origin) -> Self {
        Self {
            origin: self.origin.or(Some(origin)),
            ..self
        }
    }

    /// Offers the closest of `known` to `typed`, or else all of them.
    pub fn suggest<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let typed = typed.to_lowercase().replace('-', "_");
        let scored = known
            .iter()
            .map(|name| (strsim::jaro_winkler(&typed, &name.replace('-', "_")), name));
        match scored
            .filter(|(score, _)| *score > 0.82)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((_, name)) => self.help(format!("did you mean `{name}`?")),
            None => self.help(format!("expected one of: {}", known.join(", "))),
        }
    }
}

/// An error or a warning, ready to show. `Display` gives one line without the source, for logs.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    warning: bool,
    message: String,
    help: Option<String>,
    place: Option<Box<Place>>,
}

#[derive(Debug, Clone)]
struct Place {
    file: String,
    line: usize,
    column: usize,
    text: String,
}

impl From<Fault> for Diagnostic {
    /// A diagnostic with no line. It names the flag that is at fault, if one is.
    fn from(fault: Fault) -> Self {
        let message = match fault.origin {
            Some(Origin::Flag(flag)) => format!("{flag}: {}", fault.message),
            _ => fault.message,
        };
        Self {
            warning: false,
            message,
            help: fault.help,
            place: None,
        }
    }
}

impl Diagnostic {
    pub(in crate::config) fn at(
        fault: Fault,
        file: &str,
        source: &str,
        (line, column): (usize, usize),
    ) -> Self {
        // A parser that runs off the end reports the line after the last.
        let last = source.lines().count().max(1);
        let text = redact::mask(
            source
                .lines()
                .nth(line.clamp(1, last) - 1)
                .unwrap_or_default(),
        );
        let column = if line > last {
            text.chars().count() + 1
        } else {
            column.max(1)
        };
        let place = Place {
            file: file.to_owned(),
            line: line.clamp(1, last),
            column,
            text,
        };
        Self {
            warning: false,
            message: fault.message,
            help: fault.help,
            place: Some(Box::new(place)),
        }
    }

    pub(in crate::config) fn into_warning(self) -> Self {
        Self {
            warning: true,
            ..self
        }
    }

    /// In the style of rustc: the message, the place, the source line and a remedy.
    pub fn render(&self, colour: bool) -> String {
        let level = if self.warning {
            Level::WARNING
        } else {
            Level::ERROR
        };
        let snippet = self.place.as_ref().map(|place| {
            let start = place
                .text
                .char_indices()
                .nth(place.column - 1)
                .map_or(place.text.len(), |(index, _)| index);
            let word = place.text[start..]
                .split([' ', ',', ']', '}'])
                .next()
                .unwrap_or_default()
                .trim_end_matches(':');
            let span = AnnotationKind::Primary.span(start..start + word.len());
            Snippet::source(&place.text)
                .line_start(place.line)
                .path(&place.file)
                .annotation(span)
        });
        let help = self
            .help
            .iter()
            .map(|help| Level::HELP.message(help.as_str()));
        let report = level
            .primary_title(&self.message)
            .elements(snippet)
            .elements(help);
        let renderer = if colour {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[report])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{}:{}:{}: ", place.file, place.line, place.column)?;
        }
        f.write_str(&self.message)?;
        if let Some(help) = &self.help {
            write!(f, " ({help})")?;
        }
        Ok(())
    }
}

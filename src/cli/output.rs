//! Results go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::error::{Error, Result};
use crate::telemetry::printable;

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// The result of a write to stdout. A closed pipe, as `| head` leaves, ends the command without an error.
pub fn written(result: io::Result<()>) -> Result {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Error::Exit(0)),
        other => Ok(other?),
    }
}

pub fn print(text: impl Display) -> Result {
    written(writeln!(io::stdout(), "{text}"))
}

pub fn json(value: &impl serde::Serialize) -> Result {
    print(serde_json::to_string_pretty(value).map_err(io::Error::from)?)
}

/// One line on stderr, in one write, so that it is not mixed with another thread's.
pub fn note(text: impl Display) {
    _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// A `note` that `--quiet` leaves out.
pub fn remark(text: impl Display) {
    if !is_quiet() {
        note(text);
    }
}

pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Relaxed);
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Relaxed)
}

/// Whether stderr may be coloured.
pub fn colour() -> bool {
    is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether stderr may be redrawn.
pub fn is_terminal() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Prints aligned columns, with any control characters in the cells escaped.
pub fn table(rows: &[Vec<String>]) -> Result {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        print(line.trim_end())?;
    }
    Ok(())
}

/// `1 request`, `2 requests`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

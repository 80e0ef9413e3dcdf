//! The files through which a step talks to GitHub Actions: the job's variables, and the step's summary.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;

use super::commentary::say;
use super::report::{HostReport, Report};
use super::summary;
use crate::cli::output;
use crate::launch::exports::{self, Changes};
use crate::launch::{control, inherited};
use crate::redact;
use crate::telemetry::printable;

const MAX_ROWS: usize = 50;

/// The file that a variable names.
pub struct AppendFile {
    variable: &'static str,
    file: File,
}

impl AppendFile {
    pub fn environment() -> Result<Self, String> {
        Self::open("GITHUB_ENV")?
            .ok_or("--format github needs GITHUB_ENV, which GitHub Actions sets".into())
    }

    /// `None` if the variable is not set.
    fn open(variable: &'static str) -> Result<Option<Self>, String> {
        let Some(path) = inherited(variable) else {
            return Ok(None);
        };
        match File::options().append(true).create(true).open(&path) {
            Ok(file) => Ok(Some(Self { variable, file })),
            Err(error) => Err(format!("cannot write to {variable}, {path}: {error}")),
        }
    }

    pub fn set_variables(&mut self, changes: &Changes) -> Result<(), String> {
        self.append(&exports::for_github(changes))
    }

    /// Starts a new line first, since an earlier step may have left its last one open.
    fn append(&mut self, text: &str) -> Result<(), String> {
        let is_empty = self.file.metadata().is_ok_and(|file| file.len() == 0);
        let start = if is_empty { "" } else { "\n" };
        let written = self.file.write_all(format!("{start}{text}").as_bytes());
        written.map_err(|error| format!("cannot write to {}: {error}", self.variable))
    }
}

/// The runner prints every variable at the head of each later step, so it is first told which parts to hide.
pub fn mask_secrets(changes: &Changes) {
    let mut secrets = BTreeSet::new();
    for (name, value) in changes {
        let value = value.as_deref().unwrap_or_default();
        secrets.extend(redact::secrets_in_variable(
            exports::original_name(name),
            value,
        ));
        if name == control::VARIABLE {
            secrets.extend(value.split_once('@').map(|(secret, _)| secret.to_owned()));
        }
    }
    for line in secrets.iter().flat_map(|secret| secret.lines()) {
        // The runner decodes `%25`, `%0D` and `%0A` in a command.
        let line = line.replace('%', "%25").replace('\r', "%0D");
        _ = output::print(format_args!("::add-mask::{line}"));
    }
}

/// Adds a table of a run that had trouble to the step's summary, if there is one. A failure is only a warning, since the
/// user did not ask for the table.
pub fn append_summary(report: &Report, title: &str) {
    if !report.had_trouble() {
        return;
    }
    let appended = AppendFile::open("GITHUB_STEP_SUMMARY")
        .and_then(|file| file.map_or(Ok(()), |mut file| file.append(&markdown(report, title))));
    if let Err(why) = appended {
        say(format!("warning: {why}"));
    }
}

fn markdown(report: &Report, title: &str) -> String {
    let mut lines = vec![
        String::new(),
        format!("### {}", escape(title)),
        String::new(),
    ];
    if let Some(totals) = summary::totals(report) {
        lines.extend([escape(&totals), String::new()]);
    }
    lines.push("| Host | Requests | Recovered | Gave up | Notes |".into());
    lines.push("|---|--:|--:|--:|---|".into());
    lines.extend(report.troubled_hosts().take(MAX_ROWS).map(row));
    lines.push(String::new());
    lines.extend(summary::undelivered(report).map(|line| escape(&line) + "\n"));
    lines.join("\n") + "\n"
}

fn row(report: &HostReport) -> String {
    let host = &report.totals;
    let notes = [
        summary::observed(host),
        summary::retries(host),
        summary::resumed(host),
        summary::give_ups(host),
        summary::broken(host),
        summary::unread(host),
    ];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    format!(
        "| {} | {} | {} | {} | {} |",
        escape(&report.host),
        host.requests,
        host.recovered,
        host.gave_up,
        escape(&notes.join("; "))
    )
}

/// Text that Markdown shows as it is.
fn escape(text: &str) -> String {
    let mut safe = String::new();
    for c in printable(text).chars() {
        match c {
            '<' => safe.push_str("&lt;"),
            '&' => safe.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => safe.extend(['\\', c]),
            _ => safe.push(c),
        }
    }
    safe
}

#[test]
fn markup_stays_text() {
    assert_eq!(escape("a|b\n<i>[c](d)"), r"a\|b\\n&lt;i>\[c\](d)");
}

//! What a private proxy did. The summary, the step summary and `--report` all show this one value.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::suggestions;
use crate::learn::table::ErrorRow;
use crate::server::Server;
use crate::sys::files;
use crate::telemetry::totals::{Mishap, Setback, Setbacks};
use crate::telemetry::{HostKey, HostTotals};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub conclusion: Conclusion,
    /// From the proxy's start, with every run and every pause.
    pub seconds: f64,
    /// The latest error that reached a client, in words.
    pub last_error: Option<String>,
    pub requests: u64,
    pub recovered: u64,
    pub gave_up: u64,
    /// Requests whose client left while they waited.
    pub abandoned: u64,
    /// For how long at least one request was waiting.
    pub waited_ms: u64,
    pub hosts: Vec<HostReport>,
    pub errors: Vec<ErrorRow>,
    pub undelivered: Vec<Undelivered>,
    /// What is missing from the file of `--record`, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_recorded: Option<String>,
    /// Spans that the collector of `tracing` did not get.
    #[serde(default)]
    pub spans_dropped: u64,
}

/// What became of the command. `start` has none.
#[derive(Default, Serialize, Deserialize)]
pub struct Conclusion {
    pub exit_code: Option<u8>,
    pub runs: u32,
    /// Whether the last run failed after a transient failure that nothing made good.
    pub transient: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HostReport {
    /// Without a scheme or a port.
    pub host: String,
    #[serde(flatten)]
    pub totals: HostTotals,
}

/// A saved write that is left on disk.
#[derive(Serialize, Deserialize)]
pub struct Undelivered {
    pub id: String,
    /// The command that shows it.
    pub see: String,
}

impl Conclusion {
    /// Turns a success into a failure.
    pub fn fail(&mut self) {
        self.exit_code = self.exit_code.map(|code| code.max(1));
    }
}

impl Report {
    pub fn of(server: &Server) -> Self {
        let sums = server.shared.totals.sums();
        let mut report = Self {
            waited_ms: sums.waited().as_millis() as u64,
            errors: server.shared.errors.rows(),
            spans_dropped: server.shared.metrics.spans_dropped.get(),
            ..Self::default()
        };
        report.last_error = last_error(&server.shared.totals.setbacks(), &report.errors);
        let mut hosts: BTreeMap<String, HostTotals> = BTreeMap::new();
        for (destination, totals) in sums.destinations {
            report.requests += totals.requests;
            report.recovered += totals.recovered;
            report.gave_up += totals.gave_up;
            report.abandoned += totals.abandoned;
            let host = host_of(destination, server);
            hosts.entry(host).or_default().merge(totals);
        }
        for (host, totals) in hosts {
            report.hosts.push(HostReport { host, totals });
        }
        report
    }

    pub fn troubled_hosts(&self) -> impl Iterator<Item = &HostReport> {
        self.hosts.iter().filter(|host| host.totals.had_trouble())
    }

    pub fn had_trouble(&self) -> bool {
        self.troubled_hosts().next().is_some() || !self.undelivered.is_empty()
    }
}

/// The latest failure or error response that the tool did not get over. If they are the same, the row has its words.
fn last_error(setbacks: &Setbacks, errors: &[ErrorRow]) -> Option<String> {
    let setback = setbacks.latest();
    let standing = errors.iter().filter(|row| !row.created).find_map(|row| {
        let seen = humantime::parse_rfc3339(&row.last_seen).ok()?;
        setbacks.has_error_at(seen).then_some((row, seen))
    });
    let last = standing.filter(|(row, seen)| {
        setback.is_none_or(|setback| match setback.what {
            Mishap::Response(status) if status == row.status => true,
            _ => *seen > setback.at,
        })
    });
    (last.map(|(row, _)| suggestions::describe(row))).or(setback.map(Setback::to_string))
}

/// An upstream with several endpoints goes by its first.
fn host_of(destination: HostKey, server: &Server) -> String {
    let name = match destination {
        HostKey::Host(host) => return host,
        HostKey::Upstream(name) => name,
    };
    let upstreams = server.upstreams();
    let bound = upstreams.iter().find(|bound| bound.name() == &*name);
    let url = bound.and_then(|bound| bound.upstream.config.urls.first());
    match url {
        Some(url) if url.socket.is_some() => url.to_string(),
        Some(url) => url.host(),
        None => name.to_string(),
    }
}

/// Where `--report` goes.
pub struct ReportFile {
    path: PathBuf,
    /// A pipe stays open, since its reader would take a close for the end.
    pipe: Option<File>,
}

impl ReportFile {
    /// Finds out now whether it can be written, and leaves it as it is.
    pub fn check(path: &Path) -> Result<Self, String> {
        let attempt = || {
            let path = path::absolute(path)?;
            let is_new = path.symlink_metadata().is_err();
            let file = File::options().append(true).create(true).open(&path)?;
            if is_new {
                fs::remove_file(&path)?;
            }
            let pipe = (!file.metadata()?.is_file()).then_some(file);
            Ok(Self { path, pipe })
        };
        attempt().map_err(|error| cannot_write(path, &error))
    }

    pub fn write(&self, report: &Report) -> Result<(), String> {
        let attempt = || {
            let text = serde_json::to_string_pretty(report)? + "\n";
            match self.pipe.as_ref() {
                Some(mut pipe) => pipe.write_all(text.as_bytes()),
                None => files::overwrite_private(&self.path, text.as_bytes()),
            }
        };
        attempt().map_err(|error| cannot_write(&self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the report to {}: {error}", path.display())
}

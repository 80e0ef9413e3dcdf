//! What a private proxy did. The summary, the step summary and `--report` all show this one value.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::learn::table::ErrorRow;
use crate::server::Server;
use crate::telemetry::{Destination, HostTotals};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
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

impl Report {
    pub fn of(server: &Server) -> Self {
        let sums = server.shared.totals.sums();
        let mut report = Self {
            waited_ms: sums.waited().as_millis() as u64,
            errors: server.shared.errors.rows(),
            spans_dropped: server.shared.metrics.spans_dropped.get(),
            ..Self::default()
        };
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

    pub fn is_eventful(&self) -> bool {
        self.eventful_hosts().next().is_some() || !self.undelivered.is_empty()
    }

    pub fn eventful_hosts(&self) -> impl Iterator<Item = &HostReport> {
        let hosts = self.hosts.iter();
        hosts.filter(|host| host.totals.had_trouble() || host.totals.unread_because.is_some())
    }
}

/// An upstream with several endpoints goes by its first.
fn host_of(destination: Destination, server: &Server) -> String {
    let name = match destination {
        Destination::Host(host) => return host,
        Destination::Upstream(name) => name,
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
                None => fs::write(&self.path, text),
            }
        };
        attempt().map_err(|error| cannot_write(&self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the report to {}: {error}", path.display())
}

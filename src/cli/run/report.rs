//! What a private proxy did. The summary, the step summary and `--report` all show this one value.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::server::Server;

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
    pub errors: Vec<serde_json::Value>,
    pub undelivered: Vec<Undelivered>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HostReport {
    /// Without a scheme or a port.
    pub host: String,
    pub requests: u64,
    pub recovered: u64,
    pub gave_up: u64,
    pub abandoned: u64,
    /// Breaks in a download that were mended.
    pub resumed: u64,
    /// Responses that were cut short.
    pub broken: u64,
    /// By rule.
    pub retries: BTreeMap<String, u64>,
    /// By reason.
    pub give_ups: BTreeMap<String, u64>,
    /// Why the latest request was given up, if abide had to say so itself.
    pub last_failure: Option<String>,
    /// Whether any connection to it passed unread.
    pub tunnelled: bool,
    /// Why abide could not read a host that it was meant to.
    pub unread_because: Option<String>,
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
        let sites = server.upstreams();
        let totals = server.shared.totals.sums();
        let services = sites.iter().map(|site| &site.upstream);
        let busiest = services.max_by_key(|service| service.metrics.total_requests());
        let config = busiest.map(|service| &service.config);
        let url = config.and_then(|config| config.urls.first());
        let mut host = HostReport {
            host: url.map_or("the intercepted hosts".into(), |url| url.host()),
            recovered: totals.recovered,
            gave_up: totals.give_ups.values().sum(),
            abandoned: totals.cancelled,
            resumed: totals.resumed,
            broken: totals.broken,
            last_failure: totals.last_cause,
            ..HostReport::default()
        };
        for site in sites.iter() {
            host.requests += site.upstream.metrics.total_requests();
        }
        for (rule, count) in totals.retries {
            host.retries.insert(rule.to_string(), count);
        }
        for (reason, count) in totals.give_ups {
            host.give_ups.insert(reason.to_owned(), count);
        }
        let tunnelled = server.last_tunnelled.lock().clone().map(|host| HostReport {
            host,
            tunnelled: true,
            ..HostReport::default()
        });
        let mut report = Self {
            requests: host.requests,
            recovered: host.recovered,
            gave_up: host.gave_up,
            abandoned: host.abandoned,
            waited_ms: totals.waited.as_millis() as u64,
            ..Self::default()
        };
        report
            .hosts
            .extend(Some(host).filter(|own| own.requests > 0));
        report.hosts.extend(tunnelled);
        report
    }

    pub fn is_eventful(&self) -> bool {
        self.eventful_hosts().next().is_some() || !self.undelivered.is_empty()
    }

    pub fn eventful_hosts(&self) -> impl Iterator<Item = &HostReport> {
        let hosts = self.hosts.iter();
        hosts.filter(|host| host.had_trouble() || host.unread_because.is_some())
    }
}

impl HostReport {
    pub fn had_trouble(&self) -> bool {
        self.resumed + self.broken > 0
            || self.recovered + self.gave_up + self.abandoned > 0
            || !self.retries.is_empty()
    }
}

/// Where `--report` goes.
pub struct ReportFile(PathBuf);

impl ReportFile {
    /// Finds out now whether it can be written, and leaves it as it is.
    pub fn check(path: &Path) -> Result<Self, String> {
        let attempt = || {
            let path = path::absolute(path)?;
            let is_new = path.symlink_metadata().is_err();
            File::options().append(true).create(true).open(&path)?;
            if is_new {
                fs::remove_file(&path)?;
            }
            Ok(Self(path))
        };
        attempt().map_err(|error| cannot_write(path, &error))
    }

    pub fn write(&self, report: &Report) -> Result<(), String> {
        let attempt = || fs::write(&self.0, serde_json::to_string_pretty(report)? + "\n");
        attempt().map_err(|error| cannot_write(&self.0, &error))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the report to {}: {error}", path.display())
}

//! A report in words, for the end of `run` and for `stop`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::report::{HostReport, Report};
use super::suggestions;
use crate::cli::output::count;
use crate::telemetry::{HostTotals, human};

/// The most hosts for each kind of line. `--report` has them all.
const MAX_HOSTS: usize = 20;
const RERUN_HINT: &str = "a transient failure reached the command; if it is safe to run again, \
                          `abide run --rerun 30m` does that once the service is back";

/// How the command ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    /// It failed, and `--rerun` was given.
    FailedWithRerun,
    /// Under `start`, where abide runs no command.
    Unknown,
}

/// A healthy run has no lines. Those of a failed run lead with the last error, which is the likeliest cause.
pub fn lines(report: &Report, ending: Ending) -> Vec<String> {
    let has_failed = matches!(ending, Ending::Failed | Ending::FailedWithRerun);
    let troubled = || report.troubled_hosts();
    let last_error = report.last_error.as_ref().filter(|_| has_failed);
    let mut lines = Vec::from_iter(last_error.map(|error| format!("last error: {error}")));
    match troubled().collect::<Vec<_>>()[..] {
        [] => {}
        [only] => lines.push(host_line(only, waited(report))),
        _ => {
            lines.extend(totals(report));
            lines.extend(bounded(troubled().map(|host| host_line(host, None))));
        }
    }
    let named = |host: &HostReport, text: String| format!("{}: {text}", host.host);
    // A client that refuses abide's certificate fails once, and `stop` cannot know whether that mattered.
    let may_matter = |host: &&HostReport| {
        has_failed || (ending == Ending::Unknown && host.totals.refused_certificate)
    };
    let hosts = report.hosts.iter().filter(may_matter);
    lines.extend(bounded(
        hosts.filter_map(|host| Some(named(host, unread(&host.totals)?))),
    ));
    lines.extend(bounded(troubled().filter_map(|host| {
        Some(named(host, impatient_client(&host.totals)?))
    })));
    // The tool saw only a broken connection, so the cause is told even if the command coped.
    lines.extend(bounded(troubled().filter_map(|host| {
        let cause = host.totals.last_failure.as_ref()?;
        let is_told = troubled().count() == 1 && last_error.is_some_and(|own| own.contains(cause));
        (!is_told).then(|| named(host, format!("last failure: {cause}")))
    })));
    if has_failed {
        lines.extend(suggestions::lines(&report.errors));
    }
    if ending == Ending::Failed && report.conclusion.transient {
        lines.push(RERUN_HINT.into());
    }
    if let runs @ 2.. = report.conclusion.runs {
        lines.push(format!("the command was run {runs} times"));
    }
    lines.extend(dropped_spans(report));
    lines.extend(report.not_recorded.clone());
    lines.extend(undelivered(report));
    lines
}

/// For a run that was given its upstreams, and saw no request for them.
pub fn nothing_came_through(report: &Report, program: &str, intercepts: bool) -> Option<String> {
    // A client that refused the certificate did come to the proxy, and has its own line.
    let is_unread = |host: &HostReport| host.totals.unread_because.is_some();
    if report.requests > 0 || report.had_trouble() || report.hosts.iter().any(is_unread) {
        return None;
    }
    let why = match report.hosts.first() {
        Some(other) => format!("it reached {}, which is not intercepted", other.host),
        None if intercepts => {
            format!("if {program} made any, it went around the proxy (it may ignore HTTPS_PROXY)")
        }
        None => format!(
            "if {program} made any, it went around the proxy \
             (check that it reads $ABIDE_URL, or the variable given to --env)"
        ),
    };
    Some(format!("no request came through: {why}"))
}

pub fn totals(report: &Report) -> Option<String> {
    let parts = [
        recovered(report.recovered, report.requests),
        waited(report),
        (report.gave_up > 0).then(|| format!("gave up on {}", report.gave_up)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn host_line(report: &HostReport, waited: Option<String>) -> String {
    let host = &report.totals;
    let parts = [
        recovered(host.recovered, host.requests),
        observed(host),
        retries(host),
        resumed(host),
        waited,
        give_ups(host),
        broken(host),
        (host.failed > 0).then(|| format!("{} then got an error that is not retried", host.failed)),
        (host.abandoned > 0).then(|| format!("{} abandoned by the client", host.abandoned)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    format!("{}: {}", report.host, parts.join("; "))
}

fn recovered(recovered: u64, requests: u64) -> Option<String> {
    (recovered > 0).then(|| format!("recovered {recovered} of {}", count(requests, "request")))
}

fn waited(report: &Report) -> Option<String> {
    let time = Duration::from_millis(report.waited_ms);
    (!time.is_zero()).then(|| format!("waited {}", human(time)))
}

pub fn retries(host: &HostTotals) -> Option<String> {
    (!host.retries.is_empty()).then(|| format!("retried {}", counts(&host.retries)))
}

pub fn observed(host: &HostTotals) -> Option<String> {
    let rules = counts(&host.observed);
    (!rules.is_empty()).then(|| format!("without --observe, would have retried or held: {rules}"))
}

pub fn resumed(host: &HostTotals) -> Option<String> {
    (host.resumed > 0).then(|| format!("resumed {}", count(host.resumed, "broken download")))
}

pub fn broken(host: &HostTotals) -> Option<String> {
    (host.broken > 0).then(|| format!("{} broke off", count(host.broken, "response")))
}

pub fn give_ups(host: &HostTotals) -> Option<String> {
    (host.gave_up > 0).then(|| format!("gave up on {} ({})", host.gave_up, counts(&host.give_ups)))
}

fn impatient_client(host: &HostTotals) -> Option<String> {
    let waited = human(Duration::from_millis(host.abandoned_after_ms));
    (host.abandoned > 0).then(|| {
        format!(
            "a client left after {waited}, while abide was still trying; raise the client's timeout, \
             start it later with --wait, or give a shorter --deadline so that it gets an answer"
        )
    })
}

pub fn unread(host: &HostTotals) -> Option<String> {
    let why = host.unread_because.as_ref()?;
    Some(if host.tunnelled {
        format!("tunnelled, without retries: {why}")
    } else {
        why.clone()
    })
}

fn dropped_spans(report: &Report) -> Option<String> {
    (report.spans_dropped > 0).then(|| {
        let spans = count(report.spans_dropped, "span");
        format!("{spans} did not reach the collector; -v says why")
    })
}

pub fn undelivered(report: &Report) -> impl Iterator<Item = String> {
    report.undelivered.iter().map(|write| {
        format!(
            "a write was not delivered and is saved as {}; see {}",
            write.id, write.see
        )
    })
}

fn counts(by_name: &BTreeMap<String, u64>) -> String {
    let each = by_name.iter().map(|(name, n)| format!("{name} x{n}"));
    each.collect::<Vec<_>>().join(", ")
}

fn bounded(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.collect();
    if let more @ 1.. = lines.len().saturating_sub(MAX_HOSTS) {
        lines.truncate(MAX_HOSTS);
        lines.push(format!("and {}", count(more, "more host")));
    }
    lines
}

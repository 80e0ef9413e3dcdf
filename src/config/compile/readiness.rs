//! How abide learns that an upstream is ready.

use std::time::Duration;

use super::probe::Probe;
use crate::config::file;
use crate::config::file::values::OrNone;
use crate::config::load::diagnostic::Fault;
use crate::policy::readiness::Thresholds;

#[derive(Debug)]
pub struct Readiness {
    pub probes: Vec<Probe>,
    pub thresholds: Thresholds,
    pub interval: Duration,
    pub ready_interval: Option<Duration>,
    pub timeout: Duration,
    pub quorum: usize,
}

impl Readiness {
    pub(super) fn compile(written: &file::Readiness, endpoints: usize) -> Result<Self, Fault> {
        let quorum = quorum(written, endpoints.max(1))?;
        let mut probes = Vec::new();
        for (index, probe) in written.probes.iter().enumerate() {
            probes.push(Probe::compile(index, probe)?);
        }
        Ok(Self {
            probes,
            thresholds: Thresholds {
                passes: written.passes.map_or(3, Into::into),
                failures: written.failures.map_or(2, Into::into),
            },
            interval: written.interval.map_or(Duration::from_secs(1), Into::into),
            ready_interval: written
                .ready_interval
                .map_or(Some(Duration::from_secs(10)), OrNone::duration),
            timeout: written.timeout.map_or(Duration::from_secs(5), Into::into),
            quorum,
        })
    }
}

fn quorum(written: &file::Readiness, endpoints: usize) -> Result<usize, Fault> {
    let Some(given) = &written.quorum else {
        return Ok(1);
    };
    let quorum = given.0.map_or(endpoints, |count| count as usize);
    if quorum > endpoints {
        return Err(given.fault(format!(
            "the quorum can never be met: `url` lists only {endpoints}\n\
             lower it, or list more endpoints"
        )));
    }
    if quorum > 1 && written.probes.is_empty() {
        return Err(given.fault(
            "a quorum above 1 needs probes\nadd `probes: [{tcp: true}]`, or one with a `path`",
        ));
    }
    Ok(quorum)
}

//! How abide learns that an upstream is ready.

use std::time::Duration;

use super::listeners::Purpose;
use super::preset_probes::PresetProbes;
use super::presets::Presets;
use super::probe::Probe;
use crate::config::file;
use crate::config::file::values::OrNone;
use crate::config::load::diagnostic::Fault;
use crate::policy::readiness::Thresholds;

#[derive(Debug)]
pub struct Readiness {
    /// The user's own. With any, the gate starts closed, and they run for as long as abide does.
    pub probes: Vec<Probe>,
    /// Without those, the gate starts open, and these decide when it reopens after an outage.
    pub preset_probes: PresetProbes,
    pub thresholds: Thresholds,
    pub stable_for: Duration,
    pub interval: Duration,
    pub ready_interval: Option<Duration>,
    pub timeout: Duration,
    pub quorum: usize,
    pub give_up_after: Option<Duration>,
}

impl Readiness {
    pub(super) fn compile(
        upstream: &file::Upstream,
        presets: &Presets,
        purpose: Purpose,
    ) -> Result<Self, Fault> {
        let own = &upstream.readiness;
        let quorum = quorum(own, upstream.url.len().max(1))?;
        let mut probes = Vec::new();
        for (index, probe) in own.probes.iter().enumerate() {
            let mut probe = probe.clone();
            probe.value.add_headers(&own.headers);
            probes.push(Probe::compile(index, &probe)?);
        }

        // A preset's pace goes with its probes, so it applies only where they do.
        let mut preset = &file::Readiness::default();
        let mut preset_probes = PresetProbes::default();
        if probes.is_empty()
            && let Some(probing) = &presets.with_probes
        {
            preset = &probing.readiness;
            preset_probes = PresetProbes::compile(probing, upstream)?;
        }
        let stable_for = own.stable_for.or(preset.stable_for);
        let stable_for = stable_for.map_or(Duration::ZERO, |span| span.0);
        if probes.is_empty() && preset_probes.is_empty() {
            refuse_headers(own)?;
        }
        if probes.is_empty() && !stable_for.is_zero() {
            preset_probes.add_connection();
        }

        // A server that runs for months should not give up, and nor should a user who asked for patience.
        let has_deadline = upstream.deadline.is_some()
            || upstream.routes.iter().any(|route| route.deadline.is_some());
        let preset_may_give_up = purpose == Purpose::Private && !has_deadline;
        let give_up_after = match own.give_up_after {
            Some(given) => given.duration(),
            None => presets.give_up_after.filter(|_| preset_may_give_up),
        };
        let interval = own.interval.or(preset.interval);
        let timeout = own.timeout.or(preset.timeout);
        Ok(Self {
            probes,
            preset_probes,
            thresholds: Thresholds {
                passes: own.passes.or(preset.passes).map_or(3, Into::into),
                failures: own.failures.or(preset.failures).map_or(2, Into::into),
            },
            stable_for,
            interval: interval.map_or(Duration::from_secs(1), Into::into),
            ready_interval: own
                .ready_interval
                .map_or(Some(Duration::from_secs(10)), OrNone::duration),
            timeout: timeout.map_or(Duration::from_secs(5), Into::into),
            quorum,
            give_up_after,
        })
    }
}

fn refuse_headers(written: &file::Readiness) -> Result<(), Fault> {
    match written.headers.0.first() {
        Some((name, _)) => Err(name.fault(
            "there is no probe to carry this header\nadd one with a `path`, or a preset that has one",
        )),
        None => Ok(()),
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

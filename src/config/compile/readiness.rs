//! How abide learns that an upstream is ready.

use std::time::Duration;

use super::preset_probes::PresetProbes;
use super::presets::Presets;
use super::probe::Probe;
use crate::config::file;
use crate::config::file::values::OrNone;
use crate::config::load::diagnostic::Fault;
use crate::config::url::BaseUrl;
use crate::policy::readiness::Thresholds;

#[derive(Debug)]
pub struct Readiness {
    /// The user's own. With any, the gate starts closed, and they run for as long as abide does.
    pub probes: Vec<Probe>,
    /// Without those, these are what a command waits for.
    pub preset_probes: PresetProbes,
    pub thresholds: Thresholds,
    pub interval: Duration,
    pub ready_interval: Option<Duration>,
    pub timeout: Duration,
    pub quorum: usize,
}

impl Readiness {
    pub(super) fn compile(upstream: &file::Upstream, presets: &Presets) -> Result<Self, Fault> {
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
        if probes.is_empty() && preset_probes.is_empty() {
            refuse_headers(own)?;
        }

        let interval = own.interval.or(preset.interval);
        let timeout = own.timeout.or(preset.timeout);
        Ok(Self {
            probes,
            preset_probes,
            thresholds: Thresholds {
                passes: own.passes.or(preset.passes).map_or(3, Into::into),
                failures: own.failures.or(preset.failures).map_or(2, Into::into),
            },
            interval: interval.map_or(Duration::from_secs(1), Into::into),
            ready_interval: own
                .ready_interval
                .map_or(Some(Duration::from_secs(10)), OrNone::duration),
            timeout: timeout.map_or(Duration::from_secs(5), Into::into),
            quorum,
        })
    }

    /// Makes the preset's probes count as the user's own.
    pub(in crate::config) fn require_preset_probes(&mut self, urls: &[BaseUrl]) {
        self.probes.extend(self.preset_probes.take_for(urls));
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

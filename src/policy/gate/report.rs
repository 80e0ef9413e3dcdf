//! What a gate says of itself, for people.

use super::endpoint::EndpointState;
use super::state::{Action, Change, GateState};
use super::status::GateStatus;
use crate::policy::readiness::State;

impl<E: Clone, W> GateState<E, W> {
    /// Reports each change once. An endpoint's change that moves the whole gate is told as the gate's.
    pub(super) fn report_changes(&mut self, actions: &mut Vec<Action<E, W>>) {
        self.report_outliers(actions);
        let mut changes = Vec::new();
        for endpoint in self
            .endpoints
            .iter_mut()
            .filter(|endpoint| endpoint.is_known())
        {
            let state = endpoint.health.state;
            if endpoint.announced.replace(state) != Some(state) {
                changes.push(Change {
                    of_gate: false,
                    state,
                    endpoint: Some(endpoint.name()),
                    reason: endpoint.reason(&self.settings),
                });
            }
        }
        let is_known = self.paused.is_some() || self.endpoints.iter().any(EndpointState::is_known);
        if self.announced == Some(self.state) || !is_known {
            actions.extend(changes.into_iter().map(Action::Report));
            return;
        }
        self.announced = Some(self.state);
        let cause = changes.pop();
        let reason = match &cause {
            Some(cause) if self.endpoints.len() > 1 && self.state == State::Waiting => {
                format!("{}: {}", self.reason(), cause.reason)
            }
            _ => self.reason(),
        };
        actions.push(Action::Report(Change {
            of_gate: true,
            state: self.state,
            endpoint: cause.and_then(|cause| cause.endpoint),
            reason,
        }));
    }

    fn report_outliers(&mut self, actions: &mut Vec<Action<E, W>>) {
        for endpoint in &mut self.endpoints {
            let why = endpoint.record.why_aside();
            if std::mem::replace(&mut endpoint.announced_aside, why.is_some()) != why.is_some() {
                actions.push(Action::SetAside(endpoint.name(), why));
            }
        }
    }

    fn reason(&self) -> String {
        let reason = self.reason_for_state();
        match self.settings.give_up_after {
            Some(limit) if self.give_up.is_over() && self.state == State::Waiting => format!(
                "requests fail at once, since it has been unready for {} (give_up_after): {reason}",
                humantime::format_duration(limit)
            ),
            _ => reason,
        }
    }

    fn reason_for_state(&self) -> String {
        if let Some(reason) = &self.paused {
            return reason.clone();
        }
        if let [only] = &self.endpoints[..] {
            return only.reason(&self.settings);
        }
        if self.uses_fallback && self.state == State::Ready {
            return "no endpoint of `url` is ready, so the fallback takes the requests".into();
        }
        let states = self.url_states();
        let ready = states.iter().filter(|own| **own == State::Ready).count();
        let tally = format!("{ready} of {} endpoints ready", states.len());
        let is_blocked = |endpoint: &&EndpointState<E>| endpoint.health.state == State::Blocked;
        match self.endpoints.iter().find(is_blocked) {
            Some(blocked) if self.state == State::Blocked => {
                format!("{tally}: {}", blocked.reason(&self.settings))
            }
            _ if self.settings.quorum > ready.max(1) => {
                format!("{tally}, {} needed", self.settings.quorum)
            }
            _ => tally,
        }
    }

    pub fn status(&self) -> GateStatus {
        let endpoints = self.endpoints.iter();
        GateStatus {
            state: self.state,
            reason: self.reason(),
            endpoints: endpoints
                .map(|endpoint| endpoint.status(&self.settings))
                .collect(),
        }
    }
}

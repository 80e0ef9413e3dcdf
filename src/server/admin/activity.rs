//! Everything that the page shows beyond `/status`. Its shape follows the page, and is not an interface.

use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::saved_writes::{Origin, SavedWrites};
use crate::policy::readiness;
use crate::server::state::{Loading, ServerState};
use crate::sys::blocking;
use crate::telemetry::history::{self, Filter};
use crate::telemetry::log;

#[derive(Serialize)]
pub struct Activity {
    /// The browser's clock may differ.
    now: String,
    #[serde(flatten)]
    history: history::Activity,
    #[serde(flatten)]
    loading: Loading,
    saved_writes: SavedWrites,
    /// The names of the upstreams with `intercept`, and all their recent hosts.
    intercepting: Vec<String>,
    hosts: Vec<Host>,
    keeps_errors: bool,
}

#[derive(Serialize)]
struct Host {
    host: String,
    state: readiness::State,
    reason: String,
}

pub async fn gather(state: &Arc<ServerState>, filter: &Filter) -> Activity {
    let surveyed = state.clone();
    let survey = move || surveyed.survey.lock().run(&surveyed.shared.store);
    let writes = blocking::SPOOL.run(survey).await;
    state.shared.errors.catch_up().await;
    let history = &state.shared.history;
    let history = history.current_activity(filter, |waiting| state.update_waits(waiting));

    let mut intercepting = Vec::new();
    let mut hosts = Vec::new();
    for bound in state
        .upstreams()
        .iter()
        .filter(|bound| bound.upstream.gate().is_none())
    {
        intercepting.push(bound.name().to_owned());
        hosts.extend(bound.upstream.hosts().into_iter().map(|(url, gate)| Host {
            host: history::host_name(&url),
            state: gate.state,
            reason: gate.cause(),
        }));
    }
    hosts.sort_by(|a, b| a.host.cmp(&b.host));
    let loading = state.loading.lock().clone();
    let origin = Origin {
        file: loading.file.as_deref(),
        data_dir: &state.data_dir,
    };
    Activity {
        now: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        history,
        saved_writes: SavedWrites::new(writes, &origin)
            .with_upstream_flags(&loading.upstream_flags),
        loading,
        intercepting,
        hosts,
        keeps_errors: log::errors(),
    }
}

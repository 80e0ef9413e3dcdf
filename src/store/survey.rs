//! The state of every saved write, for someone who asks again and again. Each file is checked only once.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use super::format::{self, Damage, Head};
use super::writes::{Listing, Store};
use crate::redact::Redacted;

/// The files that are not checked in this time are judged by their heads, and checked in a later round.
const CHECKING_TIME: Duration = Duration::from_secs(1);

/// A saved write as it is listed: no query, header or body.
#[derive(Debug, Clone, Serialize)]
pub struct WriteSummary {
    pub id: String,
    /// `undelivered`, `in_flight`, `replaced` or `damaged`.
    pub state: &'static str,
    pub saved_at: Option<String>,
    pub upstream: Option<String>,
    pub method: Option<String>,
    pub path: Option<Redacted>,
    pub bytes: u64,
    pub problem: Option<String>,
    /// Why it was not delivered. It is not known if abide was killed.
    pub cause: Option<String>,
    /// The names of the credential headers that were not saved.
    pub omitted_headers: Vec<String>,
    /// Each endpoint, with the path as it was sent.
    #[serde(skip)]
    resources: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Survey {
    checked: HashMap<String, Checked>,
}

struct Checked {
    version: (u64, Option<SystemTime>),
    summary: WriteSummary,
}

impl Survey {
    /// Newest first.
    pub fn run(&mut self, store: &Store) -> Vec<WriteSummary> {
        self.summarize(store, CHECKING_TIME).unwrap_or_default()
    }

    /// Newest first, with every file checked, however long that takes.
    pub fn once(store: &Store) -> io::Result<Vec<WriteSummary>> {
        Self::default().summarize(store, Duration::MAX)
    }

    fn summarize(&mut self, store: &Store, checking: Duration) -> io::Result<Vec<WriteSummary>> {
        let began = Instant::now();
        let mut earlier = std::mem::take(&mut self.checked);
        let mut later_writes = HashSet::new();
        let mut summaries = Vec::new();
        for listing in store.list()?.into_iter().rev() {
            let version = (listing.size, listing.modified);
            let known = earlier
                .remove(&listing.id)
                .filter(|known| known.version == version);
            let is_checked = known.is_some() || !listing.in_flight && began.elapsed() < checking;
            let read = || read(store, &listing, is_checked);
            let Some(mut summary) = known.map(|known| known.summary).or_else(read) else {
                continue;
            };
            if is_checked {
                let summary = summary.clone();
                self.checked
                    .insert(listing.id.clone(), Checked { version, summary });
            }
            let is_overtaken = store.is_overtaken(&listing.id);
            let mut is_replaced = is_overtaken;
            for resource in &summary.resources {
                is_replaced |= later_writes.contains(resource);
                if !is_overtaken {
                    later_writes.insert(resource.clone());
                }
            }
            summary.state = match summary.problem {
                Some(_) => "damaged",
                None if listing.in_flight => "in_flight",
                None if is_replaced => "replaced",
                None => "undelivered",
            };
            summaries.push(summary);
        }
        Ok(summaries)
    }
}

/// All but the state. `None` if it was delivered between being listed and being read.
fn read(store: &Store, listing: &Listing, verify: bool) -> Option<WriteSummary> {
    let id = &listing.id;
    let whole = || Ok(format::read(store.open(id)?)?.0);
    let (head, problem) = match if verify { whole() } else { store.head(id) } {
        Ok(head) => (Some(head), None),
        Err(Damage::Io(error)) if error.kind() == ErrorKind::NotFound => return None,
        Err(damage) => (store.head(id).ok(), Some(damage.to_string())),
    };
    let field = |field: fn(&Head) -> &str| head.as_ref().map(|head| field(head).to_owned());
    let resources = head.iter().flat_map(|head| {
        let endpoints = head.endpoints.iter();
        endpoints.map(|endpoint| (endpoint.clone(), head.path().to_owned()))
    });
    Some(WriteSummary {
        id: id.clone(),
        state: "undelivered",
        saved_at: field(|head| &head.saved_at),
        upstream: field(|head| &head.upstream),
        method: field(|head| &head.method),
        path: head.as_ref().map(Head::shown_path),
        bytes: head.as_ref().map_or(listing.size, |head| head.body_length),
        problem,
        cause: store.cause(id),
        resources: resources.collect(),
        omitted_headers: head.map(|head| head.omitted_headers).unwrap_or_default(),
    })
}

//! A saved write as it is listed: no query, header or body.

use std::io::ErrorKind;

use serde::Serialize;

use super::format::{self, Damage, Head};
use super::writes::{Listing, Store};
use crate::redact::Redacted;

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
    pub(super) resources: Vec<(String, String)>,
}

impl WriteSummary {
    pub(super) fn set_state(&mut self, listing: &Listing, is_replaced: bool) {
        self.state = if self.problem.is_some() {
            "damaged"
        } else if listing.in_flight {
            "in_flight"
        } else if is_replaced {
            "replaced"
        } else {
            "undelivered"
        };
    }
}

fn read_head(store: &Store, id: &str, verify: bool) -> Result<Head, Damage> {
    if verify {
        Ok(format::read(store.open(id)?)?.0)
    } else {
        store.head(id)
    }
}

/// All but the state. `None` if it was delivered between being listed and being read.
pub(super) fn read(store: &Store, listing: &Listing, verify: bool) -> Option<WriteSummary> {
    let id = &listing.id;
    let (head, problem) = match read_head(store, id, verify) {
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

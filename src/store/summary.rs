//! A saved write as it is listed: no query, header or body.

use std::io::ErrorKind;

use serde::Serialize;

use super::format::{self, Damage, Head};
use super::writes::{Listing, Store};

#[derive(Debug, Clone, Serialize)]
pub struct WriteSummary {
    pub id: String,
    /// `undelivered`, `in_flight`, `replaced` or `damaged`.
    pub state: &'static str,
    pub saved_at: Option<String>,
    pub upstream: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub bytes: u64,
    pub problem: Option<String>,
    /// Why it was not delivered. It is not known if abide was killed.
    pub cause: Option<String>,
    /// The names of the credential headers that were not saved.
    pub omitted_headers: Vec<String>,
    #[serde(skip)]
    pub(super) endpoints: Vec<String>,
}

impl WriteSummary {
    pub(super) fn set_state(&mut self, listing: &Listing, is_replaced: impl FnOnce() -> bool) {
        self.state = if self.problem.is_some() {
            "damaged"
        } else if listing.in_flight {
            "in_flight"
        } else if is_replaced() {
            "replaced"
        } else {
            "undelivered"
        };
    }
}

/// With `verify`, each file is read to its end and checked.
pub fn summarize(store: &Store, listings: Vec<Listing>, verify: bool) -> Vec<WriteSummary> {
    let describe = |listing: Listing| {
        let mut summary = read(store, &listing, verify)?;
        let is_replaced = |head| store.is_replaced(&listing.id, &head).unwrap_or(false);
        summary.set_state(&listing, || store.head(&listing.id).is_ok_and(is_replaced));
        Some(summary)
    };
    listings.into_iter().filter_map(describe).collect()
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
    let list = |list: fn(&Head) -> &Vec<String>| head.as_ref().map(list).cloned();
    Some(WriteSummary {
        id: id.clone(),
        state: "undelivered",
        saved_at: field(|head| &head.saved_at),
        upstream: field(|head| &head.upstream),
        method: field(|head| &head.method),
        path: field(Head::path),
        bytes: head.as_ref().map_or(listing.size, |head| head.body_length),
        problem,
        cause: store.cause(id),
        omitted_headers: list(|head| &head.omitted_headers).unwrap_or_default(),
        endpoints: list(|head| &head.endpoints).unwrap_or_default(),
    })
}

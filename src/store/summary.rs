//! A saved write as it is listed: no query, header or body.

use std::io::ErrorKind;

use serde::Serialize;

use super::format::{self, Damage, Head};
use super::writes::{Listing, Store};

#[derive(Debug, Serialize)]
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
}

/// With `verify`, each file is read to its end and checked.
pub fn summarize(store: &Store, listings: Vec<Listing>, verify: bool) -> Vec<WriteSummary> {
    listings
        .into_iter()
        .filter_map(|listing| describe(store, listing, verify))
        .collect()
}

fn read_head(store: &Store, id: &str, verify: bool) -> Result<Head, Damage> {
    if verify {
        Ok(format::read(store.open(id)?)?.0)
    } else {
        store.head(id)
    }
}

/// `None` if it was delivered between being listed and being read.
fn describe(store: &Store, listing: Listing, verify: bool) -> Option<WriteSummary> {
    let id = listing.id;
    let (head, problem, state) = match read_head(store, &id, verify) {
        Ok(head) if listing.in_flight => (Some(head), None, "in_flight"),
        Ok(head) if store.is_replaced(&id, &head).unwrap_or(false) => {
            (Some(head), None, "replaced")
        }
        Ok(head) => (Some(head), None, "undelivered"),
        Err(Damage::Io(error)) if error.kind() == ErrorKind::NotFound => return None,
        Err(damage) => (store.head(&id).ok(), Some(damage.to_string()), "damaged"),
    };
    let field = |field: fn(&Head) -> &str| head.as_ref().map(|head| field(head).to_owned());
    Some(WriteSummary {
        saved_at: field(|head| &head.saved_at),
        upstream: field(|head| &head.upstream),
        method: field(|head| &head.method),
        path: field(Head::path),
        bytes: head.as_ref().map_or(listing.size, |head| head.body_length),
        id,
        state,
        problem,
    })
}

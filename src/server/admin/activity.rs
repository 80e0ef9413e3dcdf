//! Everything that the page shows beyond `/status`. Its shape follows the page, and is not an interface.

use serde_json::{Value, json};

use crate::body::blocking;
use crate::server::state::State;
use crate::store;

const MAX_LISTED_WRITES: usize = 50;

pub async fn gather(state: &State) -> Value {
    let store = state.shared.store.clone();
    let list_writes = move || {
        let mut listings = store.list().unwrap_or_default();
        let total = listings.len();
        let newest = listings.split_off(total.saturating_sub(MAX_LISTED_WRITES));
        (total, store::summarize(&store, newest, false))
    };
    let (total, writes) = blocking::SPOOL.run(list_writes).await;
    let mut body = json!(state.shared.history.activity());
    body["saved_writes"] = json!(writes);
    body["saved_writes_total"] = total.into();
    body
}

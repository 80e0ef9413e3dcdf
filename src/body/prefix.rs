//! The start of a body, and searching it without stalling other requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::decode::decode;
use super::spool::Spool;
use crate::message::Fields;
use crate::policy::matcher::Sample;
use crate::sys::blocking;

/// Up to this size, a search is over sooner than another thread could be woken for it.
const MAX_SEARCHED_IN_PLACE: u64 = 4 << 10;

/// A body that has waited this long to be searched counts as unreadable.
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(60);

/// The start of a body, where it is kept. It costs nothing until it is sampled.
#[derive(Clone)]
pub struct Prefix {
    parts: Vec<Arc<Spool>>,
    /// Whether the parts are the whole body.
    complete: bool,
    /// The message's Content-Encoding, and nothing else.
    codings: Fields,
    /// The most decoded bytes that a sample holds.
    most: u64,
}

impl Prefix {
    pub(super) fn new(parts: Vec<Arc<Spool>>, complete: bool, fields: &Fields, most: u64) -> Self {
        let mut codings = Fields::default();
        for value in fields.get_all("content-encoding") {
            codings.push(b"content-encoding", value);
        }
        Self {
            parts,
            complete,
            codings,
            most,
        }
    }

    fn len(&self) -> u64 {
        self.parts.iter().map(|part| part.len()).sum()
    }

    fn is_small(&self) -> bool {
        self.len().min(self.most) <= MAX_SEARCHED_IN_PLACE
            && !self.codings.contains("content-encoding")
            && self.parts.iter().all(|part| part.in_memory().is_some())
    }

    /// Reads and decodes it, blocking the thread.
    fn sample(&self) -> io::Result<Sample> {
        let raw = self.read(self.most.saturating_add(1))?;
        let complete = self.complete && raw.len() as u64 == self.len();
        Ok(decode(&self.codings, raw, complete, self.most))
    }

    fn read(&self, most: u64) -> io::Result<Bytes> {
        if let [only] = &self.parts[..]
            && let Some(bytes) = only.in_memory()
        {
            return Ok(bytes.slice(..most.min(only.len()) as usize));
        }
        let mut raw = Vec::with_capacity(most.min(self.len()) as usize);
        for part in &self.parts {
            let left = most - raw.len() as u64;
            part.copy_to(&mut raw, left)?;
        }
        Ok(raw.into())
    }
}

/// Runs `look` on a sample of each body, and on another thread if any is large. A body that cannot
/// be read has no sample. Samples last only as long as the search, so a waiting request keeps none.
pub async fn search<const N: usize, T: Send + 'static>(
    bodies: [Option<Prefix>; N],
    look: impl FnOnce([Option<Sample>; N]) -> T + Send + 'static,
) -> T {
    let sample = |body: Option<Prefix>| body?.sample().ok();
    if bodies.iter().flatten().all(Prefix::is_small) {
        return look(bodies.map(sample));
    }
    match timeout(MAX_QUEUE_WAIT, blocking::SEARCH.turn()).await {
        Ok(turn) => turn.run(move || look(bodies.map(sample))).await,
        Err(_) => look([const { None }; N]),
    }
}

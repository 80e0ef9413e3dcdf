//! Which errors of a recording cleared by themselves.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use http::Method;

use super::fingerprint::Fingerprint;
use super::path;
use crate::redact::Redacted;

/// A request and its answer.
#[derive(Debug, Clone)]
pub struct Call {
    pub started: Option<SystemTime>,
    /// `None` in what `curl -i` printed. All such calls are taken for tries of one request.
    pub target: Option<Requested>,
    pub fingerprint: Fingerprint,
    pub status: u16,
    /// Of an error, with credentials blanked. `None` if it was not kept.
    pub body: Option<Body>,
}

#[derive(Debug, Clone)]
pub struct Requested {
    pub method: Method,
    pub authority: String,
    pub path: String,
    pub shown_path: Redacted,
    /// A header that says which operation this is, and its value.
    pub operation: Option<(String, String)>,
}

#[derive(Debug, Clone)]
pub struct Body {
    pub bytes: Vec<u8>,
    pub is_whole: bool,
}

/// What became of an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The same request succeeded, this much later if the times are known.
    Cleared(Option<Duration>),
    NeverSucceeded,
    /// A retry would send the old credentials again.
    OtherCredentials,
    /// The client made what was missing, so waiting would not have helped.
    Created,
}

impl Requested {
    pub fn host(&self) -> &str {
        match self.authority.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => host,
            _ => &self.authority,
        }
    }
}

type Identity<'a> = (Option<(&'a Method, &'a str, &'a str)>, Option<&'a str>);

impl Call {
    fn identity(&self) -> Identity<'_> {
        let target = self.target.as_ref();
        let place = target.map(|target| (&target.method, &*target.authority, &*target.path));
        (place, self.fingerprint.request.as_deref())
    }
}

/// Puts the calls in the order in which they began. Browsers list them in any order.
pub fn sort(calls: &mut [Call]) {
    if calls.iter().all(|call| call.started.is_some()) {
        calls.sort_by_key(|call| call.started);
    }
}

/// Every error among `calls`, which are sorted, with what became of it.
pub fn errors(calls: &[Call]) -> Vec<(&Call, Fate)> {
    // Walking backwards, these hold the index of what comes soonest after the call in hand.
    let mut next_success: HashMap<Identity<'_>, usize> = HashMap::new();
    let mut next_write: HashMap<(&str, &str), usize> = HashMap::new();
    let mut errors = Vec::new();
    for (index, call) in calls.iter().enumerate().rev() {
        let target = call.target.as_ref();
        if call.status < 400 {
            next_success.insert(call.identity(), index);
            if let Some(write) = target.filter(|target| !target.method.is_safe()) {
                next_write.insert((&write.authority, path::place_written(&write.path)), index);
            }
            continue;
        }
        let fate = match next_success.get(&call.identity()) {
            None => Fate::NeverSucceeded,
            Some(&success) if has_other_credentials(call, &calls[success]) => {
                Fate::OtherCredentials
            }
            Some(&success) => {
                let places = target.into_iter().flat_map(places_of_creation);
                let mut writes = places.filter_map(|place| next_write.get(&place));
                if call.status == 404 && writes.any(|write| *write < success) {
                    Fate::Created
                } else {
                    Fate::Cleared(time_between(call, &calls[success]))
                }
            }
        };
        errors.push((call, fate));
    }
    errors.reverse();
    errors
}

fn has_other_credentials(error: &Call, success: &Call) -> bool {
    let before = &error.fingerprint.credentials;
    let after = &success.fingerprint.credentials;
    match error.status {
        // Browsers strip credentials from a HAR, and signing in is what usually ends a 401.
        401 | 407 => before.is_none() || before != after,
        403 => before != after,
        _ => false,
    }
}

fn places_of_creation(target: &Requested) -> impl Iterator<Item = (&str, &str)> {
    // Where every operation is a POST to one path, a write there shows nothing.
    let paths =
        path::places_of_creation(&target.path).skip(usize::from(target.method == Method::POST));
    paths.map(|path| (&*target.authority, path))
}

fn time_between(error: &Call, success: &Call) -> Option<Duration> {
    success.started?.duration_since(error.started?).ok()
}

//! Adds entries to a HAR, and keeps it within its bound. What was there is copied, not rewritten.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::fingerprint::Fingerprint;
use super::har::{self, Error};

pub const MAX_BYTES: usize = 8 << 20;
/// A full recording is cut back to this, so that it need not be cut at every write.
const TRIMMED_BYTES: usize = MAX_BYTES / 4 * 3;

const EMPTY: &str = concat!(
    r#"{"log":{"version":"1.2","creator":{"name":"abide","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""},"entries":[]}}"#
);

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// `existing` with the `added` entries at its end, one entry to a line. Empty text is a new recording.
pub fn extend(existing: &str, added: &[String]) -> Result<String, Error> {
    let existing = match existing.trim() {
        "" => EMPTY,
        _ => existing,
    };
    har::check(existing)?;
    let mut top: Object<'_> = har::parse(existing)?;
    let mut log: Object<'_> = har::parse(top.remove("log").map_or("", RawValue::get))?;
    let old: Vec<&RawValue> = har::parse(log.remove("entries").map_or("", RawValue::get))?;
    let mut entries: Vec<&str> = old.into_iter().map(RawValue::get).collect();
    entries.extend(added.iter().map(String::as_str));

    let start = format!(
        "{{{}\"log\":{{{}\"entries\":[\n",
        members(&top),
        members(&log)
    );
    let size = |entries: &[&str]| start.len() + entries.iter().map(line_length).sum::<usize>() + 4;
    if size(&entries) > MAX_BYTES {
        let excess = size(&entries) - TRIMMED_BYTES;
        trim(&mut entries, excess);
    }
    if size(&entries) > MAX_BYTES {
        return Err(Error::Full);
    }
    Ok(format!("{start}{}\n]}}}}\n", entries.join(",\n")))
}

fn line_length(entry: &&str) -> usize {
    entry.len() + ",\n".len()
}

/// `"name":value,` for each.
fn members(object: &Object<'_>) -> String {
    let member = |(name, value): (&String, _)| format!("{}:{value},", serde_json::json!(name));
    object.iter().map(member).collect()
}

/// As much of an entry as says what it is worth. Only abide's own have a `_digest`.
#[derive(Deserialize)]
struct Outline {
    request: RequestOutline,
    response: ResponseOutline,
    #[serde(rename = "_digest")]
    fingerprint: Fingerprint,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
struct RequestOutline {
    method: String,
    url: String,
}

#[derive(Deserialize)]
struct ResponseOutline {
    status: u16,
}

/// The order in which entries are dropped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// A success that ended no error.
    Nothing,
    /// An error with the same error before it and after it.
    Repeat,
    /// A write that may be what ended a 404.
    Cause,
    Evidence,
}

/// Drops at least `excess` bytes if it can: the least useful entries, and of those the oldest.
fn trim(entries: &mut Vec<&str>, mut excess: usize) {
    let mut ranked = rank(entries);
    ranked.sort_unstable();
    for (_, index) in ranked {
        if excess == 0 {
            break;
        }
        excess = excess.saturating_sub(line_length(&entries[index]));
        entries[index] = "";
    }
    entries.retain(|entry| !entry.is_empty());
}

/// The worth and the index of each entry that abide wrote.
fn rank(entries: &[&str]) -> Vec<(Worth, usize)> {
    let mut ranked: Vec<(Worth, usize)> = Vec::new();
    // For each request that is failing now: its latest status, and the place in `ranked` of a repeat of it.
    let mut failing: HashMap<_, (u16, Option<usize>)> = HashMap::new();
    let mut has_seen_404 = false;
    for (index, entry) in entries.iter().enumerate() {
        let Ok(outline) = serde_json::from_str::<Outline>(entry) else {
            continue;
        };
        let status = outline.response.status;
        let is_write = !matches!(&*outline.request.method, "GET" | "HEAD" | "OPTIONS");
        let request = (outline.request, outline.fingerprint.request);
        let earlier = failing.remove(&request);
        has_seen_404 |= status == 404;
        if status >= 400 {
            let same = earlier.filter(|(earlier, _)| *earlier == status);
            if let Some((_, Some(place))) = same {
                ranked[place].0 = Worth::Repeat;
            }
            failing.insert(request, (status, same.and(Some(ranked.len()))));
        }
        let worth = if status >= 400 || earlier.is_some() {
            Worth::Evidence
        } else if is_write && has_seen_404 {
            Worth::Cause
        } else {
            Worth::Nothing
        };
        ranked.push((worth, index));
    }
    ranked
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(path: &str, status: u16, padding: usize) -> String {
        let request = json!({"method": "GET", "url": format!("http://a.test{path}")});
        let response = json!({"status": status});
        let comment = " ".repeat(padding);
        json!({"request": request, "response": response, "_digest": {}, "comment": comment})
            .to_string()
    }

    fn calls(har: &str) -> Vec<(String, u16)> {
        let calls = har::read(har.as_bytes()).unwrap().into_iter();
        calls
            .map(|call| (call.target.unwrap().path, call.status))
            .collect()
    }

    #[test]
    fn what_was_there_is_kept() {
        let theirs = r#"{"note": 1, "log": {"pages": [{"id": "\ud800"}], "entries": [
            {"request": {"method": "GET", "url": "http://a.test/old"}, "response": {"status": 500}}]}}"#;
        let har = extend(theirs, &[entry("/new", 200, 0)]).unwrap();
        assert_eq!(calls(&har), [("/old".into(), 500), ("/new".into(), 200)]);
        assert!(har.contains(r#""note":1"#) && har.contains(r#"[{"id": "\ud800"}]"#));
        let new: Value = serde_json::from_str(&extend("", &[]).unwrap()).unwrap();
        assert_eq!(new["log"]["version"], "1.2");
    }

    #[test]
    fn a_full_recording_keeps_its_evidence() {
        let size = MAX_BYTES / 20;
        let mut har = extend("", &[entry("/a", 409, 0), entry("/a", 200, 0)]).unwrap();
        for _ in 0..4 {
            let busy = [entry("/fine", 200, size), entry("/stuck", 500, size)];
            har = extend(&har, &[&busy[..]; 8].concat()).unwrap();
            assert!(har.len() <= MAX_BYTES);
        }
        let kept = [("/a", 409), ("/a", 200), ("/stuck", 500)];
        assert_eq!(calls(&har)[..3], kept.map(|(a, b)| (a.to_owned(), b)));
    }

    #[test]
    fn another_programs_entries_are_never_dropped() {
        let theirs = entry("/a", 200, MAX_BYTES).replace("_digest", "_other");
        let har = format!(r#"{{"log":{{"entries":[{theirs}]}}}}"#);
        assert!(matches!(extend(&har, &[]), Err(Error::Full)));
    }
}

//! `abide learn`: a preset from recorded calls.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

use super::explain::transcript;
use super::output::{self, count};
use super::{Error, Result};
use crate::body;
use crate::config::from_utf16;
use crate::learn::evidence::{self, Body, Call};
use crate::learn::preset::Preset;
use crate::learn::rules::{self, Lessons};
use crate::learn::{MAX_BODY, har};
use crate::redact::Credentials;

const MAX_INPUT: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A HAR, or what `curl -i` printed for several tries of one request; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Let the rules resend a POST or PATCH. Use it only if these errors mean that nothing ran
    #[arg(long)]
    resend_writes: bool,
}

pub fn learn(args: Args) -> Result {
    let mut calls = Vec::new();
    for path in &args.files {
        let name = match path.to_str() {
            Some("-") => "the input".into(),
            _ => path.display().to_string(),
        };
        let parsed = read(path).and_then(|bytes| parse(&bytes));
        calls.extend(parsed.map_err(|why| Error::Usage(format!("{name} {why}")))?);
    }
    evidence::sort(&mut calls);
    let lessons = rules::learn(&calls);
    output::print(Preset {
        lessons: &lessons,
        resend_writes: args.resend_writes,
    })?;
    summarize(&calls, &lessons, args.resend_writes);
    Ok(())
}

fn summarize(calls: &[Call], lessons: &Lessons<'_>, resend_writes: bool) {
    let errors = calls.iter().filter(|call| call.status >= 400).count();
    output::note(format_args!(
        "abide: {} from {} in {}",
        count(lessons.rules.len(), "rule"),
        count(errors, "error"),
        count(calls.len(), "call")
    ));
    let has_writes = lessons.rules.iter().any(|rule| rule.matcher.may_be_write());
    if has_writes && !resend_writes {
        output::note(
            "abide: no rule resends a write; add --resend-writes if these errors mean that nothing ran",
        );
    }
    let keys = calls
        .iter()
        .filter_map(|call| call.fingerprint.key.as_ref());
    if keys.collect::<HashSet<_>>().len() > 1 {
        output::note(
            "abide: these calls were recorded with different keys, so a request with a query or a body is not known \
             again across them; record with one data_dir",
        );
    }
    if errors > 0 && lessons.rules.is_empty() && lessons.ambiguous.is_empty() {
        output::note(
            "abide: a rule needs an error and then a success of the same request; `abide explain` makes one from an error alone",
        );
    }
}

/// An error's text is worded to follow the file's name.
fn read(path: &Path) -> std::result::Result<Vec<u8>, String> {
    let unreadable = |error: io::Error| format!("cannot be read: {error}");
    let too_large = || "is too large: the limit is 256 MiB; record less at a time".to_owned();
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path).map_err(unreadable)?;
        if file.metadata().map_err(unreadable)?.len() > MAX_INPUT {
            return Err(too_large());
        }
        Box::new(file)
    };
    let mut bytes = Vec::new();
    let length = source.take(MAX_INPUT + 1).read_to_end(&mut bytes);
    if length.map_err(unreadable)? as u64 > MAX_INPUT {
        return Err(too_large());
    }
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> std::result::Result<Vec<Call>, String> {
    let recoded = from_utf16(bytes).and_then(std::result::Result::ok);
    let bytes = recoded.as_deref().map_or(bytes, str::as_bytes);
    let content = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    match content.trim_ascii_start() {
        [] => Err("is empty".into()),
        [b'{' | b'[', ..] => har::read(content).map_err(|error| error.to_string()),
        [b'H', b'T', b'T', b'P', b'/', ..] => transcripts(content.trim_ascii_start()),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => Err("is compressed; unpack it first".into()),
        _ => Err("is neither a HAR nor the output of `curl -i`".into()),
    }
}

/// Responses one after another, as `curl -i >>` or `curl -i --retry` leaves them.
fn transcripts(input: &[u8]) -> std::result::Result<Vec<Call>, String> {
    // A body need not end its last line, so a status line may start anywhere.
    let status_line = Regex::new(r"(?-u)HTTP/[\d.]+ \d{3}[\w '-]*[\r\n]").expect("a constant");
    let mut starts: Vec<usize> = status_line
        .find_iter(input)
        .map(|line| line.start())
        .collect();
    starts.insert(0, 0);
    starts.push(input.len());
    starts.dedup();

    let mut calls = Vec::new();
    let mut greeting = None;
    for pair in starts.windows(2) {
        let text = &input[pair[0]..pair[1]];
        let response = transcript::parse(text).map_err(|why| format!("cannot be read: {why}"))?;
        // A proxy's answer to CONNECT is a bare 200, and the real response follows it. If the tunnel then failed, none
        // does, and it is known by its likeness to an earlier one.
        let names: Vec<Vec<u8>> = response
            .headers
            .iter()
            .map(|(name, _)| name.to_vec())
            .collect();
        let shape = Some((response.reason.clone(), names));
        let is_bare = response.status == 200
            && response.body.trim_ascii().is_empty()
            && !response.headers.contains("content-type");
        let is_greeting = response
            .reason
            .to_ascii_lowercase()
            .ends_with(b"established")
            || is_bare && (pair[1] < input.len() || shape == greeting);
        if is_greeting {
            greeting = shape;
        }
        if is_greeting || response.status.is_informational() || response.status.is_redirection() {
            continue;
        }
        let sample = body::decode(&response.headers, response.body, true, MAX_BODY as u64);
        let mut credentials = Credentials::default();
        credentials.add_handed_out(&sample.bytes);
        calls.push(Call {
            started: None,
            target: None,
            fingerprint: Default::default(),
            status: response.status.as_u16(),
            body: Some(Body {
                bytes: credentials.blank(&sample.bytes),
                is_whole: sample.complete,
            }),
        });
    }
    Ok(calls)
}

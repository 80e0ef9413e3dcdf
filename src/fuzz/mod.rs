//! The parsers that abide wrote itself, as fuzz targets. Each panics if its parser does, or breaks its word.

mod http1;

use std::io::{Seek, Write};
use std::time::{Duration, UNIX_EPOCH};

use crate::body::{self, Spool};
use crate::cli::transcript;
use crate::config::{BaseUrl, Flags, Purpose, Source};
use crate::learn::{Description, har, preset::Preset, rules};
use crate::message::RequestHead;
use crate::policy::delay::{self, Format};
use crate::policy::pattern::Pattern;
use crate::policy::template::{Place, Template, Value};
use crate::store::{self, Head, Store};

pub fn run(target: &str, input: &[u8]) {
    match target {
        "config" => config(input),
        "delay" => delay(input),
        "template" => template(input),
        "explain" => explain(input),
        "learn" => learn(input),
        "saved" => saved(input),
        "http1" => _ = http1::compare(input),
        _ => panic!("unknown target {target}"),
    }
}

fn config(input: &[u8]) {
    // `${file:...}` could name a device that never ends.
    if input
        .windows(4)
        .any(|word| word == b"/dev" || word == b"proc")
    {
        return;
    }
    let diagnostics = match (Source {
        file: None,
        flags: Flags::default(),
        purpose: Purpose::Serve,
    })
    .load_text("fuzz", input)
    {
        Ok(config) => config.warnings,
        Err(error) => vec![error],
    };
    for diagnostic in diagnostics {
        let shown = diagnostic.render(false);
        assert!(!shown.contains('\x1b'), "{shown:?}");
    }
}

fn learn(input: &[u8]) {
    let regex = Description::of(input, true).regex;
    let pattern = Pattern::search(&regex).checked().expect(&regex);
    assert!(pattern.regex().is_match(input), "{regex}");
    if let Ok(calls) = har::read(input) {
        let preset = Preset {
            lessons: &rules::learn(&calls),
            resend_writes: true,
        };
        serde_yaml::from_str::<serde_yaml::Value>(&preset.to_string()).unwrap();
    }
}

fn delay(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let read = [
        Format::Seconds,
        Format::Milliseconds,
        Format::Duration,
        Format::Epoch,
        Format::Date,
    ]
    .map(|format| delay::parse(&text, format, now));
    assert!(read[1] <= read[0] && read[3] <= read[0]);
}

/// A template, a line break, and the value for its holes.
fn template(input: &[u8]) {
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let source = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let value = parts.next().unwrap_or_default();
    if let Ok(base) = BaseUrl::parse(&source) {
        let reference = String::from_utf8_lossy(value);
        assert!(
            base.relative(&reference)
                .is_none_or(|rest| reference.ends_with(rest))
        );
    }
    let Ok(template) = Template::parse(&source) else {
        return;
    };
    let fill = |place, value: &[u8]| template.fill(place, &|_| Ok(Value::Plain(value.to_vec())));
    for (place, structure) in [
        (Place::Url, &b"/?#"[..]),
        (Place::Form, b"&="),
        (Place::Quoted, b"\"'"),
        (Place::Regex, b"|*[("),
    ] {
        let shape = |filled: Vec<u8>| {
            filled
                .into_iter()
                .filter(|byte| structure.contains(byte))
                .collect::<Vec<u8>>()
        };
        if let Ok(filled) = fill(place, value) {
            assert_eq!(Ok(shape(filled)), fill(place, b"x").map(shape));
        }
    }
}

fn explain(input: &[u8]) {
    if let Ok(response) = transcript::parse(input) {
        assert!(
            body::decode(&response.headers, response.body, true, 4096)
                .bytes
                .len()
                <= 4096
        );
    }
}

/// The input as a file, and then as the body of a write whose file loses its end.
fn saved(input: &[u8]) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    _ = store::read_head(&file).map(|head| head.request());
    file.rewind().unwrap();
    if let Ok((head, body)) = store::read(file) {
        assert_eq!(head.body_length, body.len());
    }

    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path(), None);
    let head = Head::new("fuzz", &[], &RequestHead::default(), input.len() as u64);
    drop(
        store
            .save("id", &head, &Spool::from_bytes(input.to_vec().into()))
            .unwrap(),
    );
    let mut read_back = Vec::new();
    store::read(store.open("id").unwrap())
        .unwrap()
        .1
        .write_to(&mut read_back)
        .unwrap();
    assert_eq!(read_back, input);
    let torn = std::fs::File::options()
        .write(true)
        .open(folder.path().join("undelivered/id.write"))
        .unwrap();
    torn.set_len(u64::from(crc32fast::hash(input)) % torn.metadata().unwrap().len())
        .unwrap();
    assert!(store::read(store.open("id").unwrap()).is_err());
}

/// Each folder of `fuzz/cases` holds a target's seeds, and every input that once made it fail.
#[test]
fn every_case_passes() {
    let cases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/cases"))
        .unwrap()
        .flatten();
    let run_all = |target: std::fs::DirEntry| {
        let inputs = std::fs::read_dir(target.path())
            .unwrap()
            .flatten()
            .map(|case| std::fs::read(case.path()).unwrap());
        inputs
            .map(|input| run(&target.file_name().to_string_lossy(), &input))
            .count()
    };
    assert_eq!(cases.map(run_all).filter(|count| *count > 0).count(), 7);
}

//! A file that the upstream serves with validators and ranges, rightly or not, and that may change between attempts.

use bytes::Bytes;
use fastrand::Rng;

use super::dice::{one_in, pick};
use crate::harness::Message;

const NOW: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Validator {
    StrongTag,
    /// A `Last-Modified` that is long before `Date`.
    StrongDate,
    /// The weak ones stay the same when the file changes.
    WeakTag,
    WeakDate,
    Absent,
}

/// What the upstream does with a range that abide asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RangeHandling {
    Honours,
    /// 200, and the whole file.
    Ignores,
    /// 206, even of a file that has changed. The validator shows it.
    IgnoresConditions,
    /// 206 of other bytes than were asked for, as `Content-Range` says.
    StartsEarly,
    StartsLate,
    EndsEarly,
    /// 206 of a file with another length, under the same validator.
    OtherLength,
    /// 206 of the file in another `Content-Encoding`, under the same validator.
    OtherEncoding,
    /// 206 of other bytes, under the same validator and length. Only the overlap shows it.
    OtherBytes,
    /// 200 of a file that differs in two bytes, under the same validator. Only a digest shows it.
    OtherWhole,
}

impl RangeHandling {
    pub fn choose(dice: &mut Rng) -> Self {
        pick(
            dice,
            &[
                (60, Self::Honours),
                (12, Self::Ignores),
                (8, Self::IgnoresConditions),
                (4, Self::StartsEarly),
                (4, Self::StartsLate),
                (4, Self::EndsEarly),
                (4, Self::OtherLength),
                (4, Self::OtherEncoding),
                (8, Self::OtherBytes),
                (8, Self::OtherWhole),
            ],
        )
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// All of it, even if a fault lets only a part out.
    pub body: Bytes,
}

pub struct Download {
    /// The file before and after it changes, and the bytes of the responses that are neither.
    contents: [Bytes; 3],
    /// How many attempts see the file before it changes.
    changes_after: u32,
    validator: Validator,
    encoded: bool,
    /// Whether its responses have a `Content-Length`.
    pub sized: bool,
    /// The client's own `Range`.
    pub range: Option<String>,
}

impl Download {
    /// `noise` gives so many random bytes.
    pub fn choose(dice: &mut Rng, noise: impl Fn(&mut Rng, usize) -> Bytes) -> Self {
        // Some are small enough for abide to wait until they are whole.
        let (least, most) = pick(
            dice,
            &[
                (60, (64, 8 << 10)),
                (37, (65 << 10, 96 << 10)),
                (3, (96 << 10, 512 << 10)),
            ],
        );
        let length = dice.usize(least..most);
        let changed_length = length + pick(dice, &[(3, 0), (1, 7)]);
        let first = dice.usize(..length / 2);
        let range = match dice.u32(..10) {
            0 => Some(format!("bytes={first}-")),
            1 => Some(format!("bytes={first}-{}", length - 9)),
            2 => Some(format!("bytes=-{}", length - first)),
            _ => None,
        };
        Self {
            contents: [length, changed_length, length + 16].map(|length| noise(dice, length)),
            changes_after: pick(dice, &[(75, u32::MAX), (18, 1), (7, 2)]),
            validator: pick(
                dice,
                &[
                    (60, Validator::StrongTag),
                    (16, Validator::StrongDate),
                    (10, Validator::WeakTag),
                    (8, Validator::WeakDate),
                    (6, Validator::Absent),
                ],
            ),
            encoded: one_in(dice, 8),
            sized: !one_in(dice, 3),
            range,
        }
    }

    /// Whether the request has a range that is not the client's own.
    pub fn is_resumed_by(&self, request: &Message) -> bool {
        request
            .header("range")
            .is_some_and(|range| Some(range) != self.range.as_deref())
    }

    /// The answer to an attempt that had `earlier` ones before it.
    pub fn respond(&self, request: &Message, earlier: u32, handling: RangeHandling) -> Response {
        let version = usize::from(earlier >= self.changes_after);
        let validator = self.validator(version);
        let mut file = self.contents[version].clone();
        let mut encoding = self.encoded.then_some("gzip");
        let mut headers = vec![("date", NOW.into()), ("accept-ranges", "bytes".into())];
        headers.extend(validator.clone());

        let fails = |condition: &str| {
            let current = validator.as_ref().map(|(_, value)| value.as_str());
            handling != RangeHandling::IgnoresConditions
                && request
                    .header(condition)
                    .is_some_and(|wanted| Some(wanted) != current)
        };
        if fails("if-match") || fails("if-unmodified-since") {
            return Response {
                status: 412,
                headers,
                body: Bytes::from_static(b"changed"),
            };
        }
        let asked = request
            .header("range")
            .filter(|_| handling != RangeHandling::Ignores && !fails("if-range"));
        let Some(asked) = asked else {
            headers.extend(encoding.map(|name| ("content-encoding", name.into())));
            return Response {
                status: 200,
                headers,
                body: file,
            };
        };
        let (mut start, mut end) = parse_range(asked, file.len());
        if start >= end {
            headers.push(("content-range", format!("bytes */{}", file.len())));
            return Response {
                status: 416,
                headers,
                body: Bytes::from_static(b"past the end"),
            };
        }
        let own_start = self
            .range
            .as_deref()
            .map_or(0, |own| parse_range(own, self.contents[0].len()).0);
        match handling {
            // With no byte passed on, any version would be a right one.
            RangeHandling::OtherBytes | RangeHandling::OtherWhole if start <= own_start => {}
            RangeHandling::OtherBytes => file = self.contents[2].slice(..file.len()),
            RangeHandling::OtherWhole => {
                let mut body = Vec::from(file);
                body[own_start] ^= 1;
                body[end - 1] ^= 1;
                headers.extend(encoding.map(|name| ("content-encoding", name.into())));
                return Response {
                    status: 200,
                    headers,
                    body: body.into(),
                };
            }
            RangeHandling::StartsEarly => start /= 2,
            RangeHandling::StartsLate => start += (end - start) / 2,
            RangeHandling::EndsEarly => end -= (end - start) / 2,
            // Nobody could tell, if the first response did not give the length.
            RangeHandling::OtherLength if self.sized => file = self.contents[2].clone(),
            RangeHandling::OtherEncoding => {
                file = self.contents[2].slice(..file.len());
                encoding = Some("br");
            }
            _ => {}
        }
        let range = format!("bytes {start}-{}/{}", end - 1, file.len());
        headers.push(("content-range", range));
        headers.extend(encoding.map(|name| ("content-encoding", name.into())));
        Response {
            status: 206,
            headers,
            body: file.slice(start..end),
        }
    }

    fn validator(&self, version: usize) -> Option<(&'static str, String)> {
        let long_ago = ["Wed, 01 Jan 2025", "Thu, 02 Jan 2025"][version];
        match self.validator {
            Validator::StrongTag => Some(("etag", format!("\"v{version}\""))),
            Validator::StrongDate => Some(("last-modified", format!("{long_ago} 00:00:00 GMT"))),
            Validator::WeakTag => Some(("etag", "W/\"v\"".into())),
            Validator::WeakDate => Some(("last-modified", NOW.into())),
            Validator::Absent => None,
        }
    }
}

/// The first byte of a single range, and the one after its last.
fn parse_range(range: &str, length: usize) -> (usize, usize) {
    let (first, last) = range
        .strip_prefix("bytes=")
        .and_then(|range| range.split_once('-'))
        .unwrap_or_else(|| panic!("not a range: {range}"));
    match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), Ok(last)) => (first, length.min(last + 1)),
        (Ok(first), Err(_)) => (first, length),
        (Err(_), Ok(count)) => (length.saturating_sub(count), length),
        (Err(_), Err(_)) => panic!("not a single range: {range}"),
    }
}

/// A run meets these answers only when abide asks for a range, so they are pinned here.
#[test]
fn a_careless_resume_gets_wrong_bytes_and_a_careful_one_can_tell() {
    let download = |validator, changes_after| Download {
        contents: ["0123456789", "abcdefghij", "ABCDEFGHIJKL"].map(Bytes::from),
        changes_after,
        validator,
        encoded: false,
        sized: true,
        range: None,
    };
    let resume = |download: &Download, handling| {
        let (_, validator) = download.validator(0).unwrap();
        let request = Message {
            headers: vec![
                ("Range".into(), "bytes=4-".into()),
                ("If-Range".into(), validator),
            ],
            ..Message::default()
        };
        assert!(download.is_resumed_by(&request));
        let response = download.respond(&request, 1, handling);
        let shown = response.headers[2..].iter().map(|(_, value)| &value[..]);
        let headers = shown.collect::<Vec<_>>().join(", ");
        let body = response.body.escape_ascii();
        format!("{} {headers}: {body}", response.status)
    };

    use RangeHandling::*;
    let same = download(Validator::StrongTag, u32::MAX);
    let changed = download(Validator::StrongTag, 1);
    let weak = download(Validator::WeakTag, 1);
    let cases = [
        (&same, Honours, r#"206 "v0", bytes 4-9/10: 456789"#),
        (&same, Ignores, r#"200 "v0": 0123456789"#),
        (&same, StartsEarly, r#"206 "v0", bytes 2-9/10: 23456789"#),
        (&same, StartsLate, r#"206 "v0", bytes 7-9/10: 789"#),
        (&same, EndsEarly, r#"206 "v0", bytes 4-6/10: 456"#),
        (&same, OtherLength, r#"206 "v0", bytes 4-9/12: EFGHIJ"#),
        (
            &same,
            OtherEncoding,
            r#"206 "v0", bytes 4-9/10, br: EFGHIJ"#,
        ),
        (&same, OtherBytes, r#"206 "v0", bytes 4-9/10: EFGHIJ"#),
        (&same, OtherWhole, r#"200 "v0": 1123456788"#),
        (&changed, Honours, r#"200 "v1": abcdefghij"#),
        (
            &changed,
            IgnoresConditions,
            r#"206 "v1", bytes 4-9/10: efghij"#,
        ),
        (&weak, Honours, r#"206 W/"v", bytes 4-9/10: efghij"#),
    ];
    for (download, handling, expected) in cases {
        assert_eq!(resume(download, handling), expected);
    }
}

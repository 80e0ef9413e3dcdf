//! Reads HAR 1.2, as abide, browsers and other proxies write it. Only what a rule needs is read.

use std::fmt;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::description::MAX_BODY;
use super::evidence::{Body, Call, Requested};
use super::fingerprint::{Fingerprint, Key, OPERATION_HEADERS};
use crate::redact::Credentials;

/// Four times what abide itself accepts.
const MAX_HEAD: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(expecting = "an object with `log`")]
struct Har {
    log: Log,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `entries`")]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an entry")]
struct Entry {
    started_date_time: Option<String>,
    request: Request,
    /// A request that was cancelled may have none.
    response: Option<Response>,
    #[serde(rename = "_digest")]
    fingerprint: Option<Fingerprint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a request")]
struct Request {
    method: String,
    url: Text,
    headers: Option<Vec<Pair>>,
    cookies: Option<Vec<Pair>>,
    post_data: Option<PostData>,
}

#[derive(Default, Deserialize)]
struct PostData {
    text: Option<Text>,
    params: Option<Vec<Pair>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a response")]
struct Response {
    /// 0 or -1 if there was no answer.
    status: Option<Status>,
    content: Option<Content>,
}

/// Some exporters write a number as text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "`status` is not a number")]
enum Status {
    Number(f64),
    Text(String),
}

impl Status {
    /// `None` unless it is that of a final answer.
    fn code(&self) -> Option<u16> {
        let code = match self {
            Self::Number(number) => *number as u16,
            Self::Text(text) => text.trim().parse().ok()?,
        };
        (200..=599).contains(&code).then_some(code)
    }
}

#[derive(Deserialize)]
struct Content {
    size: Option<f64>,
    text: Option<Text>,
    encoding: Option<String>,
    #[serde(rename = "_truncated", default)]
    is_truncated: bool,
}

#[derive(Deserialize)]
struct Pair {
    name: Text,
    value: Option<Text>,
}

/// A JSON string as bytes. Browsers write binary bodies with lone surrogates, which a `String` refuses.
#[derive(Default)]
struct Text(Vec<u8>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(bytes.to_vec()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}

/// Each finishes a sentence that starts with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is cut short: its JSON stops at line {0}; save or copy it again")]
    CutShort(usize),
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotUtf8,
    #[error("is not a HAR, since it is not valid JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("is JSON, but not a HAR: {0}")]
    NotHar(String),
    #[error("is too large to add to: the limit is 8 MiB; record to another file")]
    Full,
    #[error(
        "has a request, in entry {0}, whose URL and headers are larger than 256 KiB; remove that entry"
    )]
    HugeHead(usize),
}

/// The text of a file in UTF-8, without its byte order mark.
pub fn text(bytes: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(bytes).map_err(|error| match error.error_len() {
        Some(_) => Error::NotUtf8,
        None => Error::CutShort(bytes.split(|byte| *byte == b'\n').count()),
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Whether `read` would accept it.
pub(super) fn check(json: &str) -> Result<(), Error> {
    parse::<Har>(json).map(drop)
}

/// Reads a HAR, or a part of one, into any type.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| match error.classify() {
        Category::Eof => Error::CutShort(error.line()),
        Category::Syntax | Category::Io => Error::NotJson(error),
        Category::Data => Error::NotHar(without_value(&error.to_string())),
    })
}

/// serde quotes a string that it did not expect, and a HAR's strings may be secrets.
fn without_value(message: &str) -> String {
    match (message.split_once('"'), message.rsplit_once('"')) {
        (Some((before, _)), Some((_, after))) => format!("{}{after}", before.trim_end()),
        _ => message.to_owned(),
    }
}

/// The calls that got an answer, in the file's order.
pub fn read(json: &[u8]) -> Result<Vec<Call>, Error> {
    let har: Har = parse(text(json)?)?;
    // These digests are compared and then dropped, so the key need not be secret.
    let key = Key::new(b"");
    let mut heads = har
        .log
        .entries
        .iter()
        .map(|entry| entry.request.head_size());
    if let Some(index) = heads.position(|size| size > MAX_HEAD) {
        return Err(Error::HugeHead(index + 1));
    }
    let entries = har.log.entries.into_iter();
    Ok(entries.filter_map(|entry| entry.into_call(&key)).collect())
}

impl Request {
    /// A `data:` URL may be of any size, since it is not read.
    fn head_size(&self) -> usize {
        let pairs = self.headers.iter().chain(&self.cookies).flatten();
        let texts = pairs.flat_map(|pair| pair.value.iter().chain([&pair.name]));
        let url = Some(&self.url).filter(|url| !url.0.starts_with(b"data:"));
        texts.chain(url).map(|text| text.0.len()).sum()
    }
}

impl Entry {
    fn into_call(self, key: &Key) -> Option<Call> {
        let response = self.response?;
        let status = response.status?.code()?;
        let request = self.request;
        let url = String::from_utf8_lossy(&request.url.0);
        let url = Url::split(&url)?;
        let headers = lower_case(request.headers);
        let post_data = request.post_data.unwrap_or_default();
        let sent = post_data.text.unwrap_or_default().0;
        let form = lower_case(post_data.params);

        let mut credentials = Credentials::default();
        if status >= 400 {
            credentials.add_user_and_password(url.user.as_bytes());
            credentials.add_path(url.path);
            credentials.add_query(url.query.as_bytes());
            credentials.add_body(&sent);
            for (name, value) in headers.iter().chain(&form) {
                credentials.add_header(name, value);
            }
            for (_, value) in lower_case(request.cookies) {
                credentials.add_header("cookie", &value);
            }
        }
        let fingerprint = self.fingerprint.unwrap_or_else(|| {
            let mut body = vec![sent.as_slice()];
            body.extend(
                form.iter()
                    .flat_map(|(name, value)| [name.as_bytes(), value]),
            );
            let headers = headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_slice()));
            key.fingerprint(url.query.as_bytes(), headers, &body)
        });
        let operation = headers
            .iter()
            .find(|(name, _)| OPERATION_HEADERS.contains(&name.as_str()))
            .map(|(name, value)| (name.clone(), String::from_utf8_lossy(value).into_owned()));
        let started = self.started_date_time.unwrap_or_default();
        let content = response.content.filter(|_| status >= 400);
        Some(Call {
            started: parse_time(&started),
            target: Some(Requested {
                method: request.method.to_uppercase().parse().ok()?,
                authority: url.authority.to_lowercase(),
                path: url.path.to_owned(),
                shown_path: credentials.blank_path(url.path),
                operation,
            }),
            fingerprint,
            status,
            body: content.and_then(|content| content.into_body(&mut credentials)),
        })
    }
}

/// HAR asks for ISO 8601, and some proxies write its offset as `+0100`.
fn parse_time(text: &str) -> Option<SystemTime> {
    let mut text = text.trim().to_owned();
    if let [.., b'+' | b'-', _, _, b'0'..=b'9', b'0'..=b'9'] = text.as_bytes() {
        text.insert(text.len() - 2, ':');
    }
    Some(OffsetDateTime::parse(&text, &Rfc3339).ok()?.into())
}

fn lower_case(pairs: Option<Vec<Pair>>) -> Vec<(String, Vec<u8>)> {
    let pair = |Pair { name, value }| {
        let name = String::from_utf8_lossy(&name.0).to_lowercase();
        (name, value.unwrap_or_default().0)
    };
    pairs.into_iter().flatten().map(pair).collect()
}

impl Content {
    /// `None` if the HAR was saved without it.
    fn into_body(self, credentials: &mut Credentials) -> Option<Body> {
        let mut bytes = self.text.unwrap_or_default().0;
        if bytes.is_empty() && (self.is_truncated || self.size.is_some_and(|size| size != 0.0)) {
            return None;
        }
        if self.encoding.as_deref() == Some("base64") {
            bytes.retain(|byte| !byte.is_ascii_whitespace());
            bytes = STANDARD.decode(&bytes).ok()?;
        }
        let is_whole = !self.is_truncated && bytes.len() <= 16 * MAX_BODY;
        bytes.truncate(16 * MAX_BODY);
        credentials.add_handed_out(&bytes);
        Some(Body {
            bytes: credentials.blank(&bytes),
            is_whole,
        })
    }
}

/// `http::Uri` refuses characters that browsers leave unescaped.
struct Url<'a> {
    user: &'a str,
    authority: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    /// `None` for `data:`, `blob:` and the like.
    fn split(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        if !matches!(&*scheme.to_lowercase(), "http" | "https" | "ws" | "wss") {
            return None;
        }
        let rest = rest.split('#').next()?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        let (user, authority) = authority.rsplit_once('@').unwrap_or(("", authority));
        Some(Self {
            user,
            authority,
            path,
            query,
        })
    }
}

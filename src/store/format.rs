//! The file of one saved write. Every later release must open what this one wrote.
//!
//! ```text
//! abide-write 1
//! {"saved_at": ..., "upstream": ..., "endpoints": [...], "method": ..., "target": ..., "headers": [...], "body_length": N}
//! <N bytes of body>
//! crc32 <eight hex digits, over everything before the line break that precedes this line>
//! ```

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::SystemTime;

use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use crate::body::Spool;
use crate::config::BaseUrl;
use crate::message::RequestHead;
use crate::redact::{self, GuardedHead, Redacted, is_secret_header};

const MAGIC: &str = "abide-write ";
const VERSION: &str = "1\n";
const MAX_HEAD: u64 = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Head {
    pub saved_at: String,
    pub upstream: String,
    /// From `endpoint_key`.
    pub endpoints: Vec<String>,
    pub method: String,
    /// The client's path and query. They are kept whole, secrets too, since the write cannot be sent without them.
    pub target: String,
    /// Each character of a value stands for one byte, as in Latin-1.
    pub headers: Vec<(String, String)>,
    pub body_length: u64,
    /// The names of the credential headers that were left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted_headers: Vec<String>,
    /// Present if the path holds a secret, which may be known only by a header that was left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shown_path: Option<Redacted>,
}

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("the file is torn or corrupt: {0}")]
    Torn(&'static str),
    #[error("the file has a newer format; use the abide that wrote it")]
    Newer,
    #[error("cannot read the file: {0}")]
    Io(#[from] io::Error),
}

/// Identifies an endpoint without its base path, which may be a secret.
pub fn endpoint_key(url: &BaseUrl) -> String {
    let host = url.authority.host().to_ascii_lowercase();
    let base = if url.path.is_empty() {
        String::new()
    } else {
        format!("#{:08x}", crc32fast::hash(url.path.as_bytes()))
    };
    match &url.socket {
        Some(socket) => format!("unix:{}{base}", socket.absolute().display()),
        None => format!("{}://{host}:{}{base}", url.scheme, url.port()),
    }
}

impl Head {
    /// Leaves the credential headers out.
    pub fn new(
        upstream: &str,
        endpoints: &[BaseUrl],
        request: &RequestHead,
        body_length: u64,
    ) -> Self {
        let latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
        let fields = request
            .fields
            .iter()
            .map(|(name, value)| (latin1(name).to_ascii_lowercase(), latin1(value)));
        let (omitted, headers): (Vec<_>, _) =
            fields.partition(|(name, value)| is_secret_header(name, value.as_bytes()));
        let shown_path = GuardedHead::from(request).path();
        Self {
            saved_at: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            upstream: upstream.to_owned(),
            endpoints: endpoints.iter().map(endpoint_key).collect(),
            method: request.method.to_string(),
            target: request.uri.to_string(),
            headers,
            body_length,
            omitted_headers: omitted.into_iter().map(|(name, _)| name).collect(),
            shown_path: Some(shown_path).filter(|shown| **shown != *request.uri.path()),
        }
    }

    pub fn shown_path(&self) -> Redacted {
        let of_request = || Some(GuardedHead::from(&self.request().ok()?).path());
        let known = self.shown_path.clone().or_else(of_request);
        known.unwrap_or_else(|| redact::path(self.path()))
    }

    pub(super) fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn same_resource(&self, other: &Self) -> bool {
        self.path() == other.path()
            && self
                .endpoints
                .iter()
                .any(|endpoint| other.endpoints.contains(endpoint))
    }

    pub fn request(&self) -> Result<RequestHead, http::Error> {
        let mut head = RequestHead::new(self.method.parse()?, self.target.parse()?);
        for (name, value) in &self.headers {
            let bytes: Vec<u8> = value.chars().map(|c| c as u8).collect();
            head.fields.append(
                HeaderName::try_from(name)?.as_str(),
                HeaderValue::try_from(bytes)?,
            );
        }
        Ok(head)
    }
}

/// A writer that keeps the CRC-32 of what passes through it.
struct Summed<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn footer(sum: crc32fast::Hasher) -> String {
    format!("\ncrc32 {:08x}\n", sum.finalize())
}

pub fn write(out: impl Write, head: &Head, body: &Spool) -> io::Result<()> {
    let mut summed = Summed(out, crc32fast::Hasher::new());
    writeln!(summed, "{MAGIC}{VERSION}{}", serde_json::to_string(head)?)?;
    body.write_to(&mut summed)?;
    let Summed(mut out, sum) = summed;
    out.write_all(footer(sum).as_bytes())?;
    out.flush()
}

/// The head alone, unchecked.
pub fn read_head(file: &File) -> Result<Head, Damage> {
    Ok(parse_head(&mut BufReader::new(file))?.0)
}

/// The head, and the bytes that it was read from.
fn parse_head(reader: &mut impl BufRead) -> Result<(Head, Vec<u8>), Damage> {
    let mut reader = reader.take(MAX_HEAD);
    let mut bytes = Vec::new();
    let first = reader.read_until(b'\n', &mut bytes)?;
    match bytes.strip_prefix(MAGIC.as_bytes()) {
        Some(version) if version == VERSION.as_bytes() => {}
        Some([b'1'..=b'9', .., b'\n']) => return Err(Damage::Newer),
        _ => return Err(Damage::Torn("it does not begin as a saved write does")),
    }
    reader.read_until(b'\n', &mut bytes)?;
    let head = serde_json::from_slice(&bytes[first..])
        .map_err(|_| Damage::Torn("its head cannot be read"))?;
    Ok((head, bytes))
}

/// The whole write, checked against its checksum.
pub fn read(file: File) -> Result<(Head, Spool), Damage> {
    let mut reader = BufReader::new(&file);
    let (head, start) = parse_head(&mut reader)?;
    let mut summed = Summed(io::sink(), crc32fast::Hasher::new());
    summed.write_all(&start)?;
    if io::copy(&mut reader.by_ref().take(head.body_length), &mut summed)? < head.body_length {
        return Err(Damage::Torn("its body is cut short"));
    }
    let mut rest = Vec::new();
    reader.take(64).read_to_end(&mut rest)?;
    if rest != footer(summed.1).as_bytes() {
        return Err(Damage::Torn("its checksum does not match"));
    }
    let body = Spool::from_file(file, start.len() as u64, head.body_length);
    Ok((head, body))
}

//! What a request sent as a credential.

mod blank;
mod names;

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode;
use regex::bytes::Regex;

use crate::learn::fields;
use crate::learn::text;
use crate::learn::vocabulary;
use crate::message::RequestHead;

pub use self::names::is_credential;

/// What stands in for a credential.
pub const BLANK: &str = "[redacted]";
/// How much of a request's body is searched for credentials.
pub const MAX_REQUEST_BODY: usize = 64 << 10;
/// This many letters of a secret in a row are blanked wherever they stand. A shorter secret has to stand alone.
const PIECE: usize = 12;
/// Bounds the work for a request with thousands of parameters.
const MAX_SEARCHES: usize = 256;

#[derive(Default)]
pub struct Credentials {
    secrets: Vec<Vec<u8>>,
    /// Texts that are made of ordinary words, and so are blanked only where they are repeated whole.
    quotations: Vec<Vec<u8>>,
}

/// Whether a header, query parameter or field of this name holds a credential.
pub fn is_credential_name(name: &[u8]) -> bool {
    const PARTS: [&str; 13] = [
        "authorization",
        "authentication",
        "token",
        "secret",
        "password",
        "passwd",
        "passphrase",
        "credential",
        "signature",
        "session",
        "cookie",
        "apikey",
        "accesskey",
    ];
    const ENDINGS: [&str; 10] = [
        "otp",
        "auth",
        "key",
        "sig",
        "jwt",
        "pwd",
        "pass",
        "csrf",
        "xsrf",
        "assertion",
    ];
    let name = fields::simplify(name);
    let is_harmless = name.contains("idempotency") || name.ends_with("tokens");
    let is_listed = PARTS.iter().any(|part| name.contains(part))
        || ENDINGS.iter().any(|ending| name.ends_with(ending));
    is_listed && !is_harmless
}

/// The `name=value` pairs of a query or a form, still percent-encoded.
pub fn pairs(query: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = query.split(|byte| *byte == b'&');
    pairs.filter(|pair| !pair.is_empty()).map(split_pair)
}

/// What has no `=` is taken for a value.
fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'=', pair) {
        Some(at) => (&pair[..at], &pair[at + 1..]),
        None => (b"", pair),
    }
}

/// Whether it could be a key, whatever it is called.
fn looks_secret(value: &[u8]) -> bool {
    let mut runs = value.split(|byte| !byte.is_ascii_alphanumeric());
    runs.any(|run| {
        let is_mixed =
            run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
        run.len() >= 16 && (is_mixed || vocabulary::is_random(&String::from_utf8_lossy(run)))
    })
}

impl Credentials {
    /// Those in a request's path, query and headers.
    pub fn of(head: &RequestHead) -> Self {
        let mut credentials = Self::default();
        credentials.add_path(head.uri.path());
        credentials.add_query(head.uri.query().unwrap_or_default().as_bytes());
        for (name, value) in head.fields.iter() {
            credentials.add_header(&String::from_utf8_lossy(name).to_ascii_lowercase(), value);
        }
        credentials
    }

    pub fn add(&mut self, secret: &[u8]) {
        let secret = secret.trim_ascii();
        if secret.len() >= 3 {
            self.secrets.push(secret.to_vec());
        }
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        if name.eq_ignore_ascii_case("cookie") {
            let cookies = value.split(|byte| *byte == b';').map(split_pair);
            // Short ones are settings, such as `theme=dark`.
            for (name, value) in cookies {
                if value.len() >= 8 || is_credential_name(name) {
                    self.add(value);
                }
            }
        } else if is_credential_name(name.as_bytes()) {
            self.add_authorization(value);
        } else if !name.ends_with("-id") && looks_secret(value) {
            self.add(value);
        }
    }

    /// A bare token, `Bearer token`, `Basic base64`, or a scheme with `name=value` parameters.
    pub fn add_authorization(&mut self, value: &[u8]) {
        let value = value.trim_ascii();
        let Some(space) = memchr::memchr(b' ', value) else {
            return self.add(value);
        };
        let (scheme, token) = value.split_at(space);
        let token = token.trim_ascii();
        if scheme.starts_with(b"AWS4-") {
            return self.add_aws_parameters(token);
        }
        self.add(token);
        for (_, quoted) in token.split(|byte| *byte == b',').map(split_pair) {
            // The short ones are settings, such as a version.
            if quoted.len() >= 8 {
                self.add(quoted);
            }
        }
        if scheme.eq_ignore_ascii_case(b"basic") {
            self.add_user_and_password(&STANDARD.decode(token).unwrap_or_default());
        } else if !scheme[0].is_ascii_uppercase() && !scheme.eq_ignore_ascii_case(b"bearer") {
            // It may be no scheme, but the first word of a passphrase.
            self.add(value);
        }
    }

    /// The key's id and the signature. The rest names the service and some headers, as an error's own words may.
    fn add_aws_parameters(&mut self, parameters: &[u8]) {
        for (name, value) in parameters.split(|byte| *byte == b',').map(split_pair) {
            match name.trim_ascii() {
                b"SignedHeaders" => {}
                b"Credential" => self.add_aws_credential(value),
                _ => self.add(value),
            }
        }
    }

    /// `KEY/date/region/service/aws4_request`, perhaps percent-encoded.
    fn add_aws_credential(&mut self, value: &[u8]) {
        let end = memchr::memchr2(b'/', b'%', value).unwrap_or(value.len());
        self.add(&value[..end]);
    }

    /// Some services take the key as the user, with no password or a fixed one.
    pub fn add_user_and_password(&mut self, both: &[u8]) {
        let colon = memchr::memchr(b':', both).unwrap_or(both.len());
        let user = &both[..colon];
        let password = both.get(colon + 1..).unwrap_or_default();
        self.add(password);
        if password.len() <= 1 || user.len() >= PIECE {
            self.add(user);
        }
    }

    /// A webhook's URL is its password. What tells it from an id is a word before it, such as `hooks` or `token`.
    pub fn add_path(&mut self, path: &str) {
        const INTRODUCERS: [&str; 4] = ["hook", "token", "/services/T", "/bot"];
        if let Some((_, parameters)) = path.split_once(';') {
            self.add_assignments(parameters.as_bytes());
        }
        let start = INTRODUCERS.iter().filter_map(|word| path.find(word)).min();
        for part in path[start.unwrap_or(path.len())..].split(['/', ':']) {
            let has_both_cases =
                part.contains(char::is_uppercase) && part.contains(char::is_lowercase);
            let has_digits = part.contains(|c: char| c.is_ascii_digit());
            if part.len() >= 20 && (looks_secret(part.as_bytes()) || has_both_cases && has_digits) {
                self.add(part.as_bytes());
            }
        }
    }

    /// Keys that a response hands out. A value has to look like one, since an error's code may be called `errorKey`.
    pub fn add_handed_out(&mut self, body: &[u8]) {
        for field in fields::split(body) {
            let value = &body[field.value.clone()];
            if is_credential_name(field.name.as_bytes())
                && !value.contains(&b' ')
                && looks_secret(value)
            {
                self.add(value);
            }
        }
    }

    pub fn add_query(&mut self, query: &[u8]) {
        if query.contains(&b';') {
            self.add_assignments(query);
        }
        for (name, value) in pairs(query) {
            if name == b"X-Amz-Credential" {
                self.add_aws_credential(value);
            } else if is_credential_name(name) || name == b"code" || looks_secret(value) {
                self.add_encoded(value);
            }
        }
    }

    /// The fields that are named like credentials, in JSON, XML, YAML or either kind of form.
    pub fn add_body(&mut self, body: &[u8]) {
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            fields::compile(r#"(?-u); name="([^"]+)".*\n(?:[^\r\n].*\n)*\r?\n(.+)"#)
        });
        let body = &body[..body.len().min(MAX_REQUEST_BODY)];
        if body.starts_with(b"--") {
            for (_, [name, value]) in PART.captures_iter(body).map(|found| found.extract()) {
                self.add_field(name, value);
            }
        }
        if !matches!(body.trim_ascii_start(), [b'{' | b'[' | b'<', ..]) {
            return self.add_assignments(body);
        }
        for field in fields::split(body) {
            let value = text::string(&field.chars(body));
            self.add_field(field.name.as_bytes(), value.as_bytes());
        }
    }

    /// Each `name=value` of a form or after a `;`, and each line that is `name: value`.
    fn add_assignments(&mut self, text: &[u8]) {
        static ASSIGNMENT: LazyLock<Regex> =
            LazyLock::new(|| fields::compile(r"(?m-u)([\w.%\[\]-]+)(?:=([^&;\r\n]+)|: +(.+))"));
        for (_, [name, value]) in ASSIGNMENT.captures_iter(text).map(|found| found.extract()) {
            self.add_field(name, value);
        }
    }

    fn add_field(&mut self, name: &[u8], value: &[u8]) {
        let is_secret = match name {
            // These are nearly always the name of something.
            b"key" | b"code" => looks_secret(value),
            _ => is_credential_name(name) && value != b"true" && value != b"false",
        };
        if is_secret {
            self.add_encoded(value);
        }
    }

    /// Also blanks the rest of what a recording must not hold: any query value, and the request's body.
    ///
    /// A short plain word is blanked only with its name. Alone, it may be the word that tells one error from another.
    pub fn add_content(&mut self, query: &[u8], body: &[u8]) {
        let is_id = |value: &[u8]| {
            value.len() >= 6 && vocabulary::is_value(&String::from_utf8_lossy(value))
        };
        let values = fields::split(body)
            .into_iter()
            .map(|field| &body[field.value]);
        self.quotations.extend(
            values
                .filter(|value| is_id(value))
                .map(<[u8]>::to_vec)
                .take(MAX_SEARCHES / 2),
        );
        for (name, value) in pairs(query).filter(|(_, value)| !value.is_empty()) {
            if value.len() >= 8 || is_id(value) {
                self.quotations.push(value.to_vec());
            }
            if !name.is_empty() || value.len() >= 6 {
                self.quotations.push([name, b"=", value].concat());
            }
        }
        if body.len() >= PIECE {
            self.quotations.push(body.to_vec());
        }
    }

    fn add_encoded(&mut self, value: &[u8]) {
        let decoded: Vec<u8> = percent_decode(value).collect();
        if decoded != value {
            self.add(value);
        }
        self.add(&decoded);
    }
}

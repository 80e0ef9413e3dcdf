//! What a request sent as a credential.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode;

use super::embedded::{self, assignments};
use super::names::{
    is_credential_bytes, is_key_by_its_look, is_secret_field, looks_secret, pairs, split_pair,
};
use super::paths;
use super::scan::{fields, text, words};
use crate::message::RequestHead;

/// How much of a request's body is searched for credentials.
pub const MAX_REQUEST_BODY: usize = 16 << 20;
/// How much of it is also taken apart field by field, which is slower and finds nested ones.
const MAX_SPLIT_BODY: usize = 64 << 10;
/// Bounds the memory that one request's secrets take.
const MAX_SECRET_BYTES: usize = 128 << 10;
/// This many letters of a secret in a row are blanked wherever they stand. A shorter secret has to stand alone.
pub(super) const MIN_PIECE: usize = 12;
/// Bounds the work for a request with thousands of parameters.
pub(super) const MAX_SEARCHES: usize = 256;

#[derive(Default)]
pub struct Credentials {
    pub(super) secrets: BTreeSet<Vec<u8>>,
    secret_bytes: usize,
    /// Texts that are made of ordinary words, and so are blanked only where they are repeated whole.
    pub(super) quotations: Vec<Vec<u8>>,
    /// Whether the request may have sent more than is known here. Then every word that looks generated is blanked.
    pub is_partial: bool,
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

    /// Those that are text, the longest first, so that one which holds another is blanked whole.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let secrets = self.secrets.iter();
        let mut texts: Vec<&str> = secrets.flat_map(|secret| str::from_utf8(secret)).collect();
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        texts.into_iter()
    }

    pub fn add(&mut self, secret: &[u8]) {
        let secret = secret.trim_ascii();
        if self.secret_bytes + secret.len() > MAX_SECRET_BYTES {
            self.is_partial = true;
        } else if secret.len() >= 3 && self.secrets.insert(secret.to_vec()) {
            self.secret_bytes += secret.len();
        }
    }

    pub fn add_header(&mut self, name: &str, value: &[u8]) {
        if name.eq_ignore_ascii_case("cookie") {
            let cookies = value.split(|byte| *byte == b';').map(split_pair);
            // Short ones are settings, such as `theme=dark`.
            for (name, value) in cookies {
                if value.len() >= 8 || is_credential_bytes(name) {
                    self.add(value);
                }
            }
        } else if is_credential_bytes(name.as_bytes()) {
            self.add_authorization(value);
        } else {
            self.add_embedded(value);
            if is_key_by_its_look(name, value) {
                self.add(value);
            }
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
        self.add_encoded(password);
        if password.len() <= 1 || user.len() >= MIN_PIECE {
            self.add_encoded(user);
        }
    }

    pub fn add_path(&mut self, path: &str) {
        for key in paths::keys(path) {
            self.add_encoded(path[key.range].as_bytes());
        }
        for parameter in path.split([';', '/']).filter(|part| part.contains('=')) {
            let (name, value) = split_pair(parameter.as_bytes());
            self.add_field(name, value);
        }
    }

    /// The secrets that a response holds, whether or not the request sent them. The value of a field has to look like
    /// a key, since an error's code may be called `errorKey`.
    pub fn add_handed_out(&mut self, body: &[u8]) {
        self.add_embedded(body);
        for found in assignments(body) {
            let token = found.value.strip_prefix(b"Bearer ").unwrap_or(found.value);
            if is_credential_bytes(found.name) && !token.contains(&b' ') && looks_secret(token) {
                self.add(token);
            }
        }
    }

    pub fn add_query(&mut self, query: &[u8]) {
        self.add_parameters(query);
        self.add_urls(query);
    }

    fn add_parameters(&mut self, query: &[u8]) {
        // Some servers also take a `;` between parameters.
        let after_semicolons = query.split(|byte| *byte == b';').skip(1).flat_map(pairs);
        for (name, value) in pairs(query).chain(after_semicolons) {
            if name == b"X-Amz-Credential" {
                self.add_aws_credential(value);
            } else if is_credential_bytes(name) || name == b"code" || looks_secret(value) {
                self.add_encoded(value);
            }
        }
    }

    /// The fields that are named like credentials, in JSON, XML, YAML or either kind of form, and the secrets in URLs.
    pub fn add_body(&mut self, body: &[u8]) {
        self.is_partial |= body.len() > MAX_REQUEST_BODY;
        let body = &body[..body.len().min(MAX_REQUEST_BODY)];
        // PowerShell writes a byte order mark, and may write UTF-16 after it.
        let recoded = encoding_rs::Encoding::for_bom(body).map(|(found, _)| found.decode(body).0);
        let body = recoded.as_deref().map_or(body, str::as_bytes);
        for found in assignments(body) {
            self.add_field(found.name, found.value);
            self.add_field(found.name, found.line);
        }
        let start = &body[..body.len().min(MAX_SPLIT_BODY)];
        for field in fields::split(start) {
            let value = text::string(&field.chars(start));
            self.add_field(field.name.as_bytes(), value.as_bytes());
        }
        self.add_urls(body);
    }

    /// What a text holds though nobody sent it as a credential: the secrets in its URLs, and `password=x`.
    pub(super) fn add_embedded(&mut self, text: &[u8]) {
        self.add_urls(text);
        let before_equals = text.split(|byte| *byte == b'=').rev().skip(1);
        let mut ends = before_equals.map(|before| &before[before.len().saturating_sub(32)..]);
        // The headers and variables that come here seldom have such a name, and then cost no regex.
        if ends.any(is_credential_bytes) {
            for found in assignments(text).filter(|found| found.has_equals) {
                self.add_field(found.name, found.value);
            }
        }
    }

    /// The passwords of the URLs in a text, and the keys in their paths and queries. Most texts have no URL, and
    /// are turned away before any regex is compiled or run.
    pub(super) fn add_urls(&mut self, text: &[u8]) {
        let has = |piece: &str| memchr::memmem::find(text, piece.as_bytes()).is_some();
        let decoded: Option<Vec<u8>> = has("%3A%2F%2F").then(|| percent_decode(text).collect());
        if decoded.is_none() && !(has(":") && has("@") || has("://") || has(r":\/")) {
            return;
        }
        for text in [text].into_iter().chain(decoded.as_deref()) {
            embedded::logins(text).for_each(|login| self.add_user_and_password(login));
            for [path, query] in embedded::targets(text) {
                self.add_path(&String::from_utf8_lossy(path).replace('\\', ""));
                self.add_parameters(query);
            }
        }
    }

    fn add_field(&mut self, name: &[u8], value: &[u8]) {
        if is_secret_field(name, value) {
            self.add_encoded(value);
            self.add(value.strip_prefix(b"Bearer ").unwrap_or_default());
        }
    }

    /// Also blanks the rest of what a recording must not hold: any query value, and the request's body.
    ///
    /// A short plain word is blanked only with its name. Alone, it may be the word that tells one error from another.
    pub fn add_content(&mut self, query: &[u8], body: &[u8]) {
        let body = &body[..body.len().min(MAX_SPLIT_BODY)];
        let is_id =
            |value: &[u8]| value.len() >= 6 && words::is_value(&String::from_utf8_lossy(value));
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
        if body.len() >= MIN_PIECE {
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

//! Finds the secrets inside any text, whatever its format: in its URLs, and in assignments such as `password=x`.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::names::{ENDINGS, PARTS};
use super::scan::fields::compile;

/// A value that is given to a name which may be a credential's.
pub(super) struct Assignment<'t> {
    pub name: &'t [u8],
    /// Without its quotes. If it has none, this is its first word.
    pub value: &'t [u8],
    /// If it has no quotes, all of it, since a passphrase has spaces.
    pub line: &'t [u8],
    /// Whether it is written `name=value`. In an error, `token: expired` is prose, and `token=abc` is not.
    pub has_equals: bool,
}

pub(super) fn assignments(text: &[u8]) -> impl Iterator<Item = Assignment<'_>> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        let words: Vec<&str> = [PARTS, ENDINGS]
            .iter()
            .flat_map(|list| list.split_whitespace())
            .collect();
        let values = [
            // JSON, also within a JSON string, and as in `{"name": "PASSWORD", "value": "x"}`.
            r#"\\"\s*:\s*\\"(.*?)\\""#,
            r#""\s*(?::\s*\[?|[,:]\s*\{?\s*"value"\s*:)\s*"((?:[^"\\]|\\.)*)"#,
            r#""\s*:\s*(\d+)"#,
            // A part of a multipart form, and an XML element.
            r#""\r?\n(?:content-.*\n)*\r?\n([^\r\n]+)"#,
            r#">\s*(?:<!\[CDATA\[)?([^<>\]\s][^<>\]]*)(?:</|\]\])"#,
            // A form, a connection string, YAML or TOML.
            r#"'?\s*[:=]\s*(?:\\?"([^"\\]*)|'([^']*))"#,
            r#"(?:=|: +)((?:(?:bearer|basic) +)?[^\s&;,}"'<\\]+)"#,
        ];
        let (words, values) = (words.join("|"), values.join("|"));
        compile(&format!(
            r"(?i-u)([\w.%\[\]-]*(?:{words}|code)[\w.%\[\]-]*)(?:{values})"
        ))
    });
    ASSIGNMENT.captures_iter(text).map(|found| {
        let (_, [name, value]) = found.extract();
        let end = found.get_match().end();
        let bare = found.get(found.len() - 1);
        let rest = bare.map(|bare| &text[bare.start()..text.len().min(end + 256)]);
        let line = rest.and_then(|rest| rest.split(|byte| b"&;\"\r\n".contains(byte)).next());
        Assignment {
            name,
            value,
            line: line.unwrap_or(value),
            has_equals: found[0][name.len()] == b'=',
        }
    })
}

/// The `user:password` of each URL. A password that was not escaped may hold a `/` or an `@`, and a proxy's address
/// may lack its scheme, as Go's `user:password@tcp(host)` does.
pub(super) fn logins(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r#"(?-u)(?::\\?/\\?/|\A)([^\s"'{/:@]*(?::[^\s"/\\][^\s"@]*(?:@[^\s"@/,]*)*)?)@|([\w.-]+:[^\s"@]+)@tcp\("#,
        )
    });
    let logins = LOGIN
        .captures_iter(text)
        .map(|found| found.extract::<1>().1[0]);
    logins.filter(|login| match memchr::memchr(b':', login) {
        // `host:80/by/ann@example.com` is a port and a path.
        Some(colon) => {
            login[colon + 1..]
                .iter()
                .find(|byte| !byte.is_ascii_digit())
                != Some(&b'/')
        }
        // A short name alone, as in `ssh://git@host`, is only a user.
        None => login.len() >= 12,
    })
}

/// The path and the query of each URL.
pub(super) fn targets(text: &[u8]) -> impl Iterator<Item = [&[u8]; 2]> {
    static TARGET: LazyLock<Regex> =
        LazyLock::new(|| compile(r#"(?-u):\\?/\\?/[^\s"'<>/?]*([^\s"'<>?#,)]*)\??([^\s"'<>#]*)"#));
    TARGET.captures_iter(text).map(|found| found.extract().1)
}

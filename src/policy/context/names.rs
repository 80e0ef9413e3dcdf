//! How APIs name things and operations, and the digests that stand for those names in memory.

use std::hash::{BuildHasher, Hasher, RandomState};

use http::Method;

use super::fields::{self, Field};
use crate::policy::view::RequestView;

/// Longer texts are data, not names.
const MAX_NAME_BYTES: usize = 256;

/// The last words of keys whose values a client chooses, and of those whose values usually come from the server.
const NAME_WORDS: &[&str] = &[
    "name", "names", "username", "login", "email", "slug", "plural", "digest", "sha",
];
const ID_WORDS: &[&str] = &[
    "id",
    "ids",
    "uid",
    "uuid",
    "guid",
    "identifier",
    "arn",
    "key",
    "url",
];

/// The verbs by which an API that sends everything as a POST says what a call does.
const READ_VERBS: &[&str] = &[
    "get", "describe", "list", "head", "read", "query", "search", "scan", "lookup", "find",
    "fetch", "count", "check", "validate", "assume",
];
const DELETE_VERBS: &[&str] = &[
    "delete",
    "remove",
    "destroy",
    "terminate",
    "purge",
    "drop",
    "release",
    "deregister",
    "unregister",
    "detach",
    "disassociate",
    "revoke",
];
const CREATE_VERBS: &[&str] = &[
    "create", "run", "allocate", "register", "import", "copy", "clone",
];
const UPDATE_VERBS: &[&str] = &[
    "put",
    "set",
    "update",
    "modify",
    "edit",
    "add",
    "attach",
    "associate",
    "tag",
];

/// Makes digests under a secret key, so that one says nothing of the name, which may be a credential.
#[derive(Debug, Clone)]
pub struct Digester(pub RandomState);

impl Digester {
    /// Case does not count, nor do the dashes of a GUID: Azure's errors leave them out.
    pub(super) fn name(&self, name: &str) -> u64 {
        let is_guid = name.len() == 36 && name.as_bytes()[8] == b'-' && name.as_bytes()[23] == b'-';
        self.digest(name.split(|c| is_guid && c == '-'))
    }

    pub(super) fn host(&self, request: &RequestView<'_>) -> u32 {
        self.digest([authority(request)]) as u32
    }

    /// `path` is in pieces, which are decoded already.
    pub(super) fn url(&self, authority: &str, path: [&str; 3]) -> u64 {
        self.digest([authority, "\0"].into_iter().chain(path))
    }

    fn digest<'t>(&self, pieces: impl IntoIterator<Item = &'t str>) -> u64 {
        let mut hasher = self.0.build_hasher();
        let mut buffer = [0; 64];
        for chunk in (pieces.into_iter()).flat_map(|piece| piece.as_bytes().chunks(64)) {
            let lower = &mut buffer[..chunk.len()];
            lower.copy_from_slice(chunk);
            lower.make_ascii_lowercase();
            hasher.write(lower);
        }
        hasher.finish()
    }
}

/// The host and port that the client asked for.
pub fn authority<'a>(request: &RequestView<'a>) -> &'a str {
    let written = request.headers.text("host").or(request.target_host);
    without_default_port(written.unwrap_or_default())
}

pub fn without_default_port(authority: &str) -> &str {
    let bare = authority
        .strip_suffix(":443")
        .or(authority.strip_suffix(":80"));
    bare.unwrap_or(authority)
}

/// A request's URL, as far as it says which thing is meant.
pub struct Address<'a> {
    pub authority: &'a str,
    /// Decoded, and without a final slash.
    pub path: String,
    /// A query key without a value, as in S3's `?policy`. It selects a part of the thing.
    pub part: &'a str,
}

impl<'a> Address<'a> {
    pub fn of(request: &RequestView<'a>) -> Self {
        let mut keys = request
            .query
            .split('&')
            .map(|pair| pair.trim_end_matches('='));
        let mut path = fields::decode(request.path).into_owned();
        path.truncate(path.trim_end_matches('/').len());
        Self {
            authority: authority(request),
            path,
            part: keys.find(|key| !key.contains('=')).unwrap_or_default(),
        }
    }

    pub fn digest(&self, digester: &Digester) -> u64 {
        let mark = if self.part.is_empty() { "" } else { "?" };
        digester.url(self.authority, [&self.path, mark, self.part])
    }

    /// The last segment. At the root it is the host's first label, as for a bucket with a host of its own.
    pub fn own_name(&self) -> &str {
        match self.path.rsplit_once('/') {
            Some((_, last)) => last,
            None => self.authority.split(['.', ':']).next().unwrap_or_default(),
        }
    }

    /// The segments that name what the thing, or the part, belongs to.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        let own = usize::from(self.part.is_empty());
        let segments = self.path.rsplit('/').skip(own);
        segments.filter(|segment| !segment.is_empty())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    Create,
    /// It may create the thing, or change one that exists.
    Update,
    Delete,
}

/// What a request does.
pub struct Operation {
    pub effect: Effect,
    /// The operation's name or else the path, in lower case. It says what kind of thing the request is about.
    subject: String,
    /// Whether it has a name, as `CreateRole` does. Its URL then says nothing of where things are.
    pub is_named: bool,
}

impl Operation {
    pub fn of(request: &RequestView<'_>, address: &Address<'_>) -> Self {
        let effect = match *request.method {
            Method::POST => None,
            Method::PUT | Method::PATCH => Some(Effect::Update),
            Method::DELETE => Some(Effect::Delete),
            _ => Some(Effect::Read),
        };
        let target = request.headers.text("x-amz-target");
        let mut name = target
            .and_then(|target| target.rsplit('.').next())
            .map(str::to_owned);
        if effect.is_none() && name.is_none() {
            walk_request(request, &mut |Field {
                                            parents,
                                            key,
                                            value,
                                        }| match (
                parents, key,
            ) {
                ([], "Action") => name = Some(value.to_owned()),
                // GraphQL
                ([_], "query") if value.contains('{') && !value.contains("mutation") => {
                    name = Some(key.to_owned())
                }
                _ => {}
            });
        }
        let verb = || match &name {
            Some(name) => verb_in(name),
            // Google's custom methods follow a colon, and what comes before that may be anyone's name.
            None => {
                verb_in(address.part).or_else(|| verb_in(address.path.rsplit(['/', ':']).next()?))
            }
        };
        Self {
            effect: effect.or_else(verb).unwrap_or(Effect::Create),
            is_named: name.is_some(),
            subject: name.as_ref().unwrap_or(&address.path).to_ascii_lowercase(),
        }
    }

    /// Without its last letter, `policy` is found in `/policies`.
    pub fn speaks_of(&self, kind: &str) -> bool {
        self.subject
            .contains(kind.to_ascii_lowercase().trim_end_matches('y'))
    }

    /// Whether it makes a thing of this kind, as `CreateFunction` and a POST to `/functions` make a `function`.
    pub fn creates(&self, kind: &str) -> bool {
        let subject = self.subject.trim_end_matches('s').as_bytes();
        let ending = &subject[subject.len().saturating_sub(kind.len())..];
        self.effect == Effect::Create
            && kind.len() > 2
            && ending.eq_ignore_ascii_case(kind.as_bytes())
    }
}

/// The first verb decides: `BatchGetItem` reads, and `CreateAccessList` does not.
fn verb_in(operation: &str) -> Option<Effect> {
    let verbs = [
        (READ_VERBS, Effect::Read),
        (DELETE_VERBS, Effect::Delete),
        (CREATE_VERBS, Effect::Create),
        (UPDATE_VERBS, Effect::Update),
    ];
    let effect = |word| Some(verbs.iter().find(|(verbs, _)| is_among(word, verbs))?.1);
    words_backwards(operation).filter_map(effect).last()
}

/// The fields of the query, and of as much of the body as has been read.
pub fn walk_request(request: &RequestView<'_>, visit: &mut dyn FnMut(Field<'_>)) {
    fields::walk_form(request.query, visit);
    if let Some(sample) = request.body.sample() {
        fields::walk(&sample.bytes, visit);
    }
}

/// A key whose value names a thing.
pub struct NamingKey<'k> {
    /// The kind of thing, as `Role` in `RoleName`. Empty for a bare `name` or `id`.
    pub kind: &'k str,
    pub is_id: bool,
}

pub fn naming_key(key: &str) -> Option<NamingKey<'_>> {
    let mut words = words_backwards(key);
    let last = words.next()?;
    let is_id = is_among(last, ID_WORDS);
    (is_id || is_among(last, NAME_WORDS)).then(|| NamingKey {
        kind: words.next().unwrap_or_default(),
        is_id,
    })
}

pub fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|own| own.eq_ignore_ascii_case(word))
}

/// The words of `DBInstanceId.1` or `db_instance_id`, from the last: `Id`, `Instance`, `DB`.
fn words_backwards(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let text = rest.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
        rest = text.trim_end_matches(|c: char| c.is_ascii_lowercase());
        rest = if rest.len() == text.len() {
            rest.trim_end_matches(|c: char| c.is_ascii_uppercase())
        } else {
            rest.strip_suffix(|c: char| c.is_ascii_uppercase())
                .unwrap_or(rest)
        };
        Some(&text[rest.len()..]).filter(|word| !word.is_empty())
    })
}

/// The references in a text, each in its pieces. `arn:aws:iam::1:role/app` is one, and its last piece is the name.
pub fn references(text: &str) -> impl Iterator<Item = impl DoubleEndedIterator<Item = &str>> {
    let words =
        text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"-_.@+/:~".contains(c));
    words.filter(|word| !word.is_empty()).map(|word| {
        let pieces = word.split(['/', ':']).map(|piece| piece.trim_matches('.'));
        pieces.filter(|piece| !piece.is_empty() && piece.len() <= MAX_NAME_BYTES)
    })
}

/// The name in a value that names one thing. One with spaces is taken whole.
pub fn name_in(value: &str) -> Option<&str> {
    if value.contains(' ') {
        return Some(value).filter(|value| value.len() <= MAX_NAME_BYTES);
    }
    references(value.split('?').next()?).last()?.next_back()
}

/// Whether many things share this name, as with `7`. Such a name means something only on its own host.
pub fn is_common(name: &str) -> bool {
    name.len() < 3 || (name.len() < 6 && name.bytes().all(|byte| byte.is_ascii_digit()))
}

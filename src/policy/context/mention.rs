//! What a failed exchange names.
//!
//! A request names many things, and the error is about one. `PutRolePolicy` with a mistyped role may also name a policy
//! that is new. So when the message quotes one of the request's names, as in "The role with name apq cannot be
//! found", only the message counts.

use std::collections::HashSet;

use http::{Method, StatusCode};

use super::after::Place;
use super::names::{self, Address, Digester, Effect, Operation};
use crate::policy::phrase::fold;
use crate::policy::view::{RequestView, ResponseView};

/// The most names that are taken from a request's fields, and from an error's message.
const MAX_MENTIONS: usize = 512;

/// The headers in which a client shows a key or a token that may be new.
const CREDENTIAL_HEADERS: [&str; 4] = [
    "authorization",
    "x-api-key",
    "x-consul-token",
    "x-nomad-token",
];

#[derive(Debug)]
pub struct Mentions {
    pub(super) host: u32,
    /// Whether a read or a delete was told "not found". That is often the answer that its client expects.
    pub(super) found_nothing: bool,
    pub(super) list: Vec<Mention>,
}

#[derive(Debug)]
pub(super) struct Mention {
    pub digest: u64,
    pub name: String,
    pub place: Place,
    /// It counts only for an id that the server made up.
    pub needs_minted: bool,
}

impl Mentions {
    pub fn of(request: &RequestView<'_>, response: &ResponseView<'_>, digester: &Digester) -> Self {
        let address = Address::of(request);
        let operation = Operation::of(request, &address);
        let mention = |name: &str, place| Mention {
            digest: digester.name(name),
            name: name.to_owned(),
            place,
            needs_minted: false,
        };
        let url = |digest, name: &str, place| Mention {
            digest,
            ..mention(name, place)
        };
        let message = response
            .body
            .sample()
            .map_or("", |sample| &sample.envelope().message);
        let ends =
            names::references(message).flat_map(|mut pieces| [pieces.next(), pieces.next_back()]);
        let mut list: Vec<_> = ends
            .flatten()
            .take(MAX_MENTIONS)
            .map(|name| mention(name, Place::Error))
            .collect();
        let in_message: HashSet<u64> = list.iter().map(|own| own.digest).collect();

        let mut in_request = Vec::new();
        let mut is_narrowed = false;
        let mut add = |name: &str, is_naming: bool| {
            if in_request.len() >= MAX_MENTIONS {
                return;
            }
            let own = mention(name, Place::Any);
            // A plain word such as "bucket" may be in both by chance.
            let is_telling =
                !names::is_common(name) && (is_naming || !name.chars().all(char::is_alphabetic));
            if name.contains(' ') && message.contains(&fold(name)) {
                is_narrowed = true;
                list.push(mention(name, Place::Error));
            }
            is_narrowed |= is_telling && in_message.contains(&own.digest);
            in_request.push(own);
        };
        // A PUT's last segment is what it is about to create.
        if request.method != Method::PUT && !address.path.is_empty() {
            add(
                address.own_name().split(':').next().unwrap_or_default(),
                false,
            );
        }
        address.parents().for_each(|parent| add(parent, false));
        names::walk_request(request, &mut |field| {
            let key = names::naming_key(field.key);
            // A function is often named like its role.
            if key
                .as_ref()
                .is_some_and(|key| !key.is_id && operation.creates(key.kind))
            {
                return;
            }
            if key.is_some()
                && let Some(name) = names::name_in(field.value)
            {
                return add(name, true);
            }
            let last_pieces =
                names::references(field.value).filter_map(|mut pieces| pieces.next_back());
            last_pieces
                .filter(|name| !names::is_common(name))
                .for_each(|name| add(name, false));
        });
        if !is_narrowed {
            list.append(&mut in_request);
            let root = digester.url(address.authority, [""; 3]);
            list.push(url(root, address.authority, Place::Any));
        }

        list.insert(0, url(address.digest(digester), request.path, Place::Url));
        if address.part.is_empty() {
            list.push(Mention {
                needs_minted: true,
                ..mention(address.own_name(), Place::Url)
            });
        }
        let credentials = CREDENTIAL_HEADERS
            .iter()
            .filter_map(|name| request.headers.text(name));
        let pieces = credentials.flat_map(names::references).flatten();
        list.extend(
            pieces
                .filter(|piece| piece.len() >= 16)
                .take(8)
                .map(|piece| mention(piece, Place::Credential)),
        );

        Self {
            host: digester.host(request),
            found_nothing: matches!(operation.effect, Effect::Read | Effect::Delete)
                && says_not_found(response),
            list,
        }
    }
}

/// EC2 and many others say so with a 400.
fn says_not_found(response: &ResponseView<'_>) -> bool {
    let is_absence = |code: &&str| {
        let code = code.replace('_', "").to_ascii_lowercase();
        ["notfound", "nosuch", "notexist", "nonexistent"]
            .iter()
            .any(|words| code.contains(words))
    };
    response.status == StatusCode::NOT_FOUND || response.codes().iter().any(is_absence)
}

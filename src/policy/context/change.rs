//! What a successful exchange shows: which things it made, used or deleted.
//!
//! A write also names things that it merely refers to. `CreateSubnet` has a `VpcId`, and its response an `OwnerId`. If
//! those counted as new, every later "not found" in that VPC or account would be held. So a value is the write's own
//! if its key is a bare `name` or `id`, or is of the kind that the operation speaks of, as `SubnetId` is here. Beyond
//! those, only an id that first appears in the response is new, as the `principalId` that Azure gives a web app.

use http::{Method, StatusCode};

use super::fields::{self, Field};
use super::names::{self, Address, Digester, Effect, NamingKey, Operation};
use crate::message::Fields;
use crate::policy::view::{RequestView, ResponseView};

/// The most things that one exchange can be about, in each of its two messages.
const MAX_NAMES: usize = 24;
/// What lies deeper in a body describes a part of the thing.
const MAX_DEPTH: usize = 4;

/// Kinds of thing that a write names without making them, unless its operation speaks of them.
const SURROUNDINGS: &[&str] = &[
    "owner",
    "creator",
    "author",
    "sender",
    "tenant",
    "subscription",
    "organization",
    "project",
    "account",
    "org",
    "region",
    "zone",
    "location",
    "request",
    "trace",
    "correlation",
    "session",
    "tags",
    "tagset",
    "label",
    "labels",
    "filter",
    "type",
    "version",
    "display",
];
const DRY_RUN_KEYS: &[&str] = &["dryrun", "dry_run", "validateonly", "validate_only"];
/// The keys under which a response gives the URL of what it made.
const LINK_KEYS: &[&str] = &["url", "self", "selflink", "targetlink", "href"];

/// What the memory should note of one digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Created,
    /// Created, under an id that the server made up, which no other thing has.
    Minted,
    /// Created or changed.
    Written,
    /// Shown to exist.
    Used,
    Deleted,
}

#[derive(Debug, Default)]
pub struct Change {
    pub(super) host: u32,
    pub(super) marks: Vec<(u64, Mark)>,
}

/// A value under a naming key.
struct Named {
    name: String,
    /// Whether it is what the operation is about.
    is_own: bool,
    is_id: bool,
}

/// Whether a request's body may be JSON, XML or a form, and not a file that is being uploaded.
pub fn wants_request_body(headers: &Fields) -> bool {
    let is_structured = |name: &str| {
        ["json", "xml", "form-urlencoded", "text/plain"]
            .iter()
            .any(|part| name.contains(part))
    };
    headers.text("content-type").is_none_or(is_structured)
}

impl Change {
    /// `response` has a 2xx. Either body may be cut short or unread.
    pub fn of(request: &RequestView<'_>, response: &ResponseView<'_>, digester: &Digester) -> Self {
        let address = Address::of(request);
        let operation = Operation::of(request, &address);
        let mut effect = operation.effect;
        if response.status == StatusCode::CREATED {
            effect = Effect::Create;
        } else if request.method == Method::PATCH {
            // It changed something that was there. It may even have let a deletion finish.
            effect = Effect::Read;
        }
        let mut sent = Vec::new();
        let mut is_dry_run = false;
        names::walk_request(request, &mut |field| {
            is_dry_run |= names::is_among(field.key, DRY_RUN_KEYS)
                && !field.value.eq_ignore_ascii_case("false");
            collect(field, &operation, &mut sent);
        });
        if is_dry_run {
            return Self::default();
        }
        if !sent.iter().any(|named| named.is_own) {
            sent.iter_mut()
                .for_each(|named| named.is_own = !named.is_id || effect == Effect::Delete);
        }

        let mark = match effect {
            Effect::Read => Mark::Used,
            Effect::Create => Mark::Created,
            Effect::Update => Mark::Written,
            Effect::Delete => Mark::Deleted,
        };
        let is_post = request.method == Method::POST;
        let mut marks = Marks {
            digester,
            address: &address,
            is_collection: is_post && !operation.is_named,
            list: Vec::with_capacity(16),
        };
        marks.add_url(is_post, response.status, mark);
        for named in sent.iter().filter(|named| named.is_own) {
            marks.member(&named.name, mark, true);
        }
        if matches!(effect, Effect::Create | Effect::Update) {
            marks.add_response(response, &operation, &sent, mark);
        }
        Self {
            host: digester.host(request),
            marks: marks.list,
        }
    }
}

fn collect(field: Field<'_>, operation: &Operation, found: &mut Vec<Named>) {
    if found.len() >= MAX_NAMES || field.parents.len() > MAX_DEPTH {
        return;
    }
    // A POST to `/topics` may give the name as `topic`.
    let by_kind = || {
        operation.creates(field.key).then_some(NamingKey {
            kind: "",
            is_id: false,
        })
    };
    let Some(key) = names::naming_key(field.key).or_else(by_kind) else {
        return;
    };
    let is_surrounding =
        |kind: &&str| names::is_among(kind, SURROUNDINGS) && !operation.speaks_of(kind);
    if field.parents.iter().chain([&key.kind]).any(is_surrounding) {
        return;
    }
    if let Some(name) = names::name_in(field.value) {
        found.push(Named {
            name: name.to_owned(),
            is_own: operation.speaks_of(key.kind),
            is_id: key.is_id,
        });
    }
}

struct Marks<'a> {
    digester: &'a Digester,
    address: &'a Address<'a>,
    /// Whether what the request makes comes to lie below its URL.
    is_collection: bool,
    list: Vec<(u64, Mark)>,
}

impl Marks<'_> {
    fn name(&mut self, name: &str, mark: Mark) {
        self.list.push((self.digester.name(name), mark));
    }

    /// The request's own URL, and what that shows to exist.
    fn add_url(&mut self, is_post: bool, status: StatusCode, mark: Mark) {
        let (address, digester) = (self.address, self.digester);
        let used = |path| (digester.url(address.authority, [path, "", ""]), Mark::Used);
        if !is_post {
            self.list.push((address.digest(digester), mark));
        }
        if !address.part.is_empty() {
            self.list.push(used(&address.path));
            self.name(address.own_name(), Mark::Used);
        } else if !is_post || status == StatusCode::NO_CONTENT {
            // Vault creates with a POST to the thing's own URL, and answers with no content.
            self.name(address.own_name(), mark);
        }
        // A bucket with a host of its own lies at the root.
        if !address.path.is_empty() {
            self.list.push(used(""));
        }
        for parent in address.parents().take(MAX_NAMES) {
            self.name(parent, Mark::Used);
        }
    }

    /// A thing that a body names.
    fn member(&mut self, name: &str, mark: Mark, is_own: bool) {
        let address = self.address;
        if address
            .parents()
            .any(|parent| parent.eq_ignore_ascii_case(name))
        {
            return;
        }
        self.name(name, mark);
        if is_own && self.is_collection {
            let url = self
                .digester
                .url(address.authority, [&address.path, "/", name]);
            self.list.push((url, mark));
        }
    }

    fn add_response(
        &mut self,
        response: &ResponseView<'_>,
        operation: &Operation,
        sent: &[Named],
        mark: Mark,
    ) {
        if let Some(location) = response.headers.text("location") {
            self.link(location, mark);
        }
        let Some(sample) = response.body.sample() else {
            return;
        };
        let mut received = Vec::new();
        let mut links = 0;
        fields::walk(&sample.bytes, &mut |field| {
            if field.parents.len() == 1 && links < 2 && names::is_among(field.key, LINK_KEYS) {
                links += 1;
                self.link(field.value, mark);
            }
            collect(field, operation, &mut received);
        });
        for named in received {
            let was_sent = sent.iter().any(|own| own.name == named.name);
            if was_sent || !(named.is_own || named.is_id) {
                continue;
            }
            let looks_random =
                named.name.len() >= 8 && named.name.bytes().any(|byte| byte.is_ascii_digit());
            let is_minted = mark == Mark::Created && named.is_own && named.is_id && looks_random;
            // An id of another kind may be of something that has long been there.
            let mark = if named.is_own { mark } else { Mark::Written };
            self.member(
                &named.name,
                if is_minted { Mark::Minted } else { mark },
                named.is_own,
            );
        }
    }

    /// The URL of what was made. Behind a listener of its own, an upstream's name is not the one that its clients
    /// use, so the path counts under both.
    fn link(&mut self, url: &str, mark: Mark) {
        let url = url
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .replace("\\/", "/");
        let rest = url.split_once("://").map_or(&*url, |(_, rest)| rest);
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = fields::decode(path.trim_end_matches('/'));
        for authority in [
            self.address.authority,
            names::without_default_port(authority),
        ] {
            if !authority.is_empty() && !path.is_empty() {
                self.list
                    .push((self.digester.url(authority, [&path, "", ""]), mark));
            }
        }
        if let Some(name) = names::name_in(&path) {
            self.member(name, mark, true);
        }
    }
}

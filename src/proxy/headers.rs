//! What RFC 9110 and RFC 9112 ask of a gateway. Everything else in a head passes unchanged.

use http::uri::{Authority, PathAndQuery};
use http::{Method, StatusCode, Uri, Version};

use crate::body::Upload;
use crate::message::{Fields, RequestHead, ResponseHead};

/// Gives every request an origin-form target and a Host, whichever way it was written.
pub fn normalize(head: &mut RequestHead) {
    let Some(authority) = head.uri.authority() else {
        return;
    };
    // The target outranks Host. One that agrees with it keeps its spelling, which may be signed.
    let agrees = |host: &[u8]| {
        Authority::try_from(host)
            .is_ok_and(|host| host.host().eq_ignore_ascii_case(authority.host()))
    };
    if !head.fields.get("host").is_some_and(agrees) {
        head.fields.set(
            "host",
            authority.as_str().rsplit('@').next().unwrap_or_default(),
        );
    }
    let target = head
        .uri
        .path_and_query()
        .cloned()
        .unwrap_or_else(|| PathAndQuery::from_static("/"));
    head.uri = match target.as_str().strip_prefix('?') {
        Some(query) => format!("/?{query}").parse().unwrap_or_default(),
        None => Uri::from(target),
    };
    // HTTP/2 may split Cookie into crumbs, which HTTP/1 forbids.
    if head.version == Version::HTTP_2 && head.fields.get_all("cookie").nth(1).is_some() {
        let crumbs: Vec<&[u8]> = head.fields.get_all("cookie").collect();
        head.fields.set("cookie", crumbs.join(&b"; "[..]));
    }
}

/// Removes what was meant for one hop. The framing stays as the sender chose it, whatever
/// Connection lists, and so does Upgrade if `keeps_upgrade`.
fn remove_hop_by_hop(fields: &mut Fields, keeps_upgrade: bool) {
    if fields.contains("connection") {
        remove_listed(fields);
    }
    fields.remove("keep-alive");
    fields.remove("proxy-connection");
    fields.remove("te");
    if keeps_upgrade && fields.contains("upgrade") {
        fields.set("connection", "Upgrade");
    } else {
        fields.remove("connection");
        fields.remove("upgrade");
    }
}

fn remove_listed(fields: &mut Fields) {
    const KEPT: [&str; 5] = [
        "host",
        "content-length",
        "transfer-encoding",
        "upgrade",
        "keep-alive",
    ];
    let is_removable = |name: &&[u8]| {
        !KEPT
            .iter()
            .any(|kept| name.eq_ignore_ascii_case(kept.as_bytes()))
    };
    let listed: Vec<Vec<u8>> = (fields.items("connection").filter(is_removable))
        .map(<[u8]>::to_vec)
        .collect();
    if !listed.is_empty() {
        fields.retain(|name| !listed.iter().any(|own| own.eq_ignore_ascii_case(name)));
    }
}

/// The head of one attempt: the client's, in its order and spelling, less what was meant for this hop.
pub fn forward(client: &RequestHead, upload: &Upload) -> RequestHead {
    let mut head = translate(client, upload);
    head.fields.remove("expect");
    let hop: &[u8] = match client.version {
        Version::HTTP_10 => b"1.0 abide",
        Version::HTTP_2 => b"2 abide",
        _ => b"1.1 abide",
    };
    head.fields.push(b"Via", hop);
    head
}

/// Likewise under `run`. The client meant its hop to be the upstream, so from HTTP/1 to HTTP/1 only what it said to
/// its proxy is left out.
pub fn mirror(client: &RequestHead, upload: &Upload, is_sent_as_http1: bool) -> RequestHead {
    let has_ignored_upgrade = client.fields.contains("upgrade") && !client.wants_upgrade();
    if client.version == Version::HTTP_2 || !is_sent_as_http1 || has_ignored_upgrade {
        return translate(client, upload);
    }
    let mut head = client.copy_for_editing();
    head.fields.remove("proxy-connection");
    head.fields.remove("proxy-authorization");
    head
}

/// A head that can be sent in any version of HTTP, whichever the client spoke.
fn translate(client: &RequestHead, upload: &Upload) -> RequestHead {
    let mut head = client.copy_for_editing();
    head.version = Version::HTTP_11;
    let fields = &mut head.fields;
    remove_hop_by_hop(fields, client.wants_upgrade());
    fields.remove("proxy-authorization");
    if client.fields.lists("te", "trailers") {
        fields.push(b"TE", b"trailers");
    }
    // Only chunks can carry trailers, and some servers read only those that were announced.
    for name in upload
        .trailers()
        .into_iter()
        .flat_map(|trailers| trailers.keys())
    {
        fields.remove("content-length");
        if !client.fields.lists("trailer", name.as_str()) {
            fields.append("trailer", name);
        }
    }
    // An HTTP/2 client need not say that a body is empty. Some HTTP/1 servers answer 411 unless it is said.
    let expects_body = || matches!(client.method, Method::POST | Method::PUT | Method::PATCH);
    if client.version == Version::HTTP_2 && upload.is_empty() && expects_body() {
        fields.set("content-length", "0");
    }
    head
}

/// Makes an upstream's response head fit to pass on to a client of this version.
pub fn relay(response: &mut ResponseHead, client: Version, mirrors: bool) {
    if mirrors && client != Version::HTTP_2 && response.version != Version::HTTP_2 {
        return;
    }
    let fields = &mut response.fields;
    let is_about_upgrade = matches!(
        response.status,
        StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED
    );
    remove_hop_by_hop(fields, is_about_upgrade);

    if response.version == Version::HTTP_2 && client == Version::HTTP_11 {
        if fields.is_grpc() && !fields.contains("grpc-status") {
            fields.append(
                "trailer",
                "grpc-status, grpc-message, grpc-status-details-bin",
            );
        }
        // Only chunks can carry trailers.
        if fields.contains("trailer") {
            fields.remove("content-length");
        }
    }
    // Some clients would wait for the body that a 204 announces.
    let announces_body = || fields.content_length() != Some(0);
    if fields.contains("transfer-encoding")
        || (response.status == StatusCode::NO_CONTENT && announces_body())
    {
        fields.remove("content-length");
    }
}

//! A CONNECT to a host that only `'*'` intercepts. Nobody has said that this host can be read, so abide finds
//! out, and tunnels whatever it would make worse.
//!
//! It connects before it answers the CONNECT, so that a host that does not exist fails as a connection. It makes
//! its own handshake before it shows the client a certificate, so that it vouches only for what it has verified.
//!
//! A CONNECT goes through these steps, and any of them can end in a tunnel:
//!
//! 1. `answer` connects to the host, and tells the client.
//! 2. `look_inside` sees from the first bytes whether they are TLS, plain HTTP or something else.
//! 3. `open_tls` verifies the host, and then shakes hands with the client as that host.
//! 4. `Intercepted` reads the requests. The first goes out on the connection from step 1.

mod connect;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::uri::Scheme;
use tokio::time::{Instant, sleep};

use self::connect::{Checked, Connect};
use super::inbound::{self, Client, Reply, Replying};
use super::intercepted::{self, Intercepted, Objection, established};
use super::opening::{self, Hello, Opening};
use super::state::ServerState;
use crate::destination::SharedHost;
use crate::message::RequestHead;
use crate::policy::known_host::{Unread, Verdict};
use crate::proxy::{Problem, Target};
use crate::upstream::{Handshake, Link};

/// How long another connection has to show that a client which left in silence did trust the certificate.
const MAX_SUSPICION: Duration = Duration::from_millis(250);

pub fn connect(
    state: Arc<ServerState>,
    target: Arc<Target>,
    known: SharedHost,
    head: RequestHead,
    mirrors: bool,
) -> Replying {
    let connect = Connect::new(state, target, known, head);
    let answering = answer(connect, mirrors);
    answering
        .map(|result| result.unwrap_or_else(|problem| problem.into_refusal().into()))
        .boxed()
}

/// Under `run` each CONNECT gets a connection of its own. Otherwise a host that can be read has a pool.
async fn answer(connect: Connect, mirrors: bool) -> Result<Reply, Problem> {
    let verdict = connect.verdict();
    let link = match verdict {
        Some(Verdict::Read(_)) if !mirrors => None,
        _ => connect.dial_unless_held().await?,
    };
    let takeover = move |client| match verdict {
        Some(Verdict::Tunnel(why)) => tunnel(connect, client, link, why).map(drop).boxed(),
        _ => look_inside(connect, client, link).map(drop).boxed(),
    };
    Ok(Reply {
        response: established(),
        takeover: Some(Box::new(takeover)),
    })
}

async fn look_inside(connect: Connect, client: Client, mut link: Option<Link>) -> Option<()> {
    match opening::read(&client, &mut link).await {
        Opening::Closed | Opening::Idle => None,
        Opening::Other(why) => tunnel(connect, client, link, why).await,
        Opening::Tls(hello) if !hello.is_for(&connect.url.host()) => {
            tunnel(connect, client, link, Unread::OtherName).await
        }
        Opening::Tls(hello) => open_tls(connect, client, link, hello).await,
        Opening::Http => {
            let mut url = connect.url.clone();
            url.scheme = Scheme::HTTP;
            let handler = Intercepted::new(connect.state.clone(), url, None);
            drop(connect);
            handler.serve(&client, link).await
        }
    }
}

async fn open_tls(
    connect: Connect,
    mut client: Client,
    link: Option<Link>,
    hello: Hello,
) -> Option<()> {
    if connect
        .known
        .lock()
        .is_refused_by(hello.fingerprint, Instant::now().into_std())
    {
        return tunnel(connect, client, link, Unread::Refused).await;
    }
    let is_end_to_end = opening::is_end_to_end(&client, &connect.endpoint);
    let offer = (is_end_to_end || hello.alpn.is_empty()).then_some(&hello.alpn[..]);
    let (authority, mut link) = match client.unless_departed(connect.check(link, offer)).await? {
        Checked::Readable(authority, link) => (authority, link),
        Checked::Unreadable(why) => return tunnel(connect, client, None, why).await,
    };
    let (signer, roots) = connect.authority(authority)?;
    let requests = connect.known.lock().requests();
    let agreed = link.as_ref().filter(|_| is_end_to_end);
    if let Err(objection) = intercepted::accept(&mut client, signer, &connect.url, agreed).await {
        drop(link);
        return note_objection(&connect, objection, requests, &hello).await;
    }

    let accepted = Instant::now();
    // An HTTP/2 server speaks first too, so the host is listened to only where no protocol is agreed.
    let opening = match hello.alpn.first() {
        Some(_) => opening::read(&client, &mut None).await,
        None => opening::read(&client, &mut link).await,
    };
    match opening {
        Opening::Idle => None,
        Opening::Closed => {
            drop(link);
            note_objection(&connect, Objection::on_leaving(accepted), requests, &hello).await
        }
        Opening::Http => {
            connect.known.lock().note_use(hello.fingerprint);
            if link.is_some() {
                connect.decide(Verdict::Read(authority));
            }
            let handler = Intercepted::new(connect.state.clone(), connect.url.clone(), roots);
            drop(connect);
            handler.serve(&client, link).await
        }
        // It is too late to pass this one unread, so it goes on inside abide's own TLS.
        Opening::Tls(_) | Opening::Other(_) => {
            connect.decide(Verdict::Tunnel(Unread::NotHttp));
            let link = match link.filter(|_| hello.alpn.is_empty()) {
                Some(link) => link,
                None => match connect.handshake(None, Some(&hello.alpn)).await {
                    Ok(Handshake::Verified(link, _)) => link,
                    _ => return None,
                },
            };
            tunnel(connect, client, Some(link), Unread::NotHttp).await
        }
    }
}

/// Without a `link` it makes one.
async fn tunnel(connect: Connect, client: Client, link: Option<Link>, why: Unread) -> Option<()> {
    let link = match link {
        Some(link) => link,
        None => client.unless_departed(connect.dial()).await?.ok()?,
    };
    connect.note_answer();
    connect.tell_tunnelled(why);
    drop(connect);
    inbound::tunnel::run(client, link.connection().clone(), None).await;
    Some(())
}

/// `requests` is the host's count from before the client saw the certificate.
async fn note_objection(
    connect: &Connect,
    objection: Objection,
    requests: u64,
    hello: &Hello,
) -> Option<()> {
    match objection {
        Objection::None => return None,
        Objection::Certain => connect.known.lock().note_refusal(),
        // The host is told of as tunnelled only if that client comes again.
        Objection::LeftUnused => {
            let offered_http2 = hello.alpn.first().is_some_and(|newest| newest == b"h2");
            connect.known.lock().note_unused(
                hello.fingerprint,
                offered_http2,
                requests,
                Instant::now().into_std(),
            );
            return None;
        }
        Objection::Possible => {
            connect.known.lock().suspect_refusal(requests);
            sleep(MAX_SUSPICION).await;
            connect.known.lock().confirm_refusal().then_some(())?;
        }
    }
    connect.tell_tunnelled(Unread::Refused);
    Some(())
}

//! A CONNECT to a host that only `'*'` intercepts. Nobody has said that this host can be read, so abide finds
//! out, and tunnels whatever it would make worse.
//!
//! It connects before it answers the CONNECT, so that a host that does not exist fails as a connection. It makes
//! its own handshake before it shows the client a certificate, so that it vouches only for what it has verified.

mod connect;
mod opening;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::uri::Scheme;
use tokio::time::{Instant, sleep};

use self::connect::{Checked, Connect};
use self::opening::{Hello, Opening};
use super::inbound::{self, Client, Reply, Replying};
use super::intercepted::{self, Intercepted, Objection, established};
use super::state::State;
use crate::destination::SharedHost;
use crate::message::RequestHead;
use crate::policy::known_host::{Unread, Verdict};
use crate::proxy::{Problem, Target};
use crate::upstream::{Handshake, Link};

/// How long another connection has to show that a client which left in silence did trust the certificate.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(250);

pub fn connect(
    state: Arc<State>,
    target: Arc<Target>,
    known: SharedHost,
    head: RequestHead,
) -> Replying {
    let connect = Connect::new(state, target, known, head);
    let answering = answer(connect);
    answering
        .map(|result| result.unwrap_or_else(Reply::from))
        .boxed()
}

async fn answer(connect: Connect) -> Result<Reply, Problem> {
    let verdict = connect.verdict();
    let link = match verdict {
        Some(Verdict::Read(_)) => None,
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
            read(handler, client, link).await
        }
    }
}

async fn open_tls(
    connect: Connect,
    mut client: Client,
    link: Option<Link>,
    hello: Hello,
) -> Option<()> {
    let checking = connect.check(link, hello.alpn.is_some());
    let (authority, mut link) = match unless_departed(&client, checking).await? {
        Checked::Readable(authority, link) => (authority, link),
        Checked::Unreadable(why) => return tunnel(connect, client, None, why).await,
    };
    let (signer, roots) = connect.authority(authority)?;
    let requests = connect.known.lock().requests();
    if let Err(objection) = intercepted::accept(&mut client, signer, &connect.url).await {
        drop(link);
        return note_objection(&connect, objection, requests).await;
    }

    let accepted = Instant::now();
    // An HTTP/2 server speaks first too, so the host is listened to only where no protocol is agreed.
    let opening = match hello.alpn {
        Some(_) => opening::read(&client, &mut None).await,
        None => opening::read(&client, &mut link).await,
    };
    match opening {
        Opening::Idle => None,
        Opening::Closed => {
            drop(link);
            note_objection(&connect, Objection::on_leaving(accepted), requests).await
        }
        Opening::Http => {
            if link.is_some() {
                connect.decide(Verdict::Read(authority));
            }
            let handler = Intercepted::new(connect.state.clone(), connect.url.clone(), roots);
            drop(connect);
            read(handler, client, link).await
        }
        // It is too late to pass this one unread, so it goes on inside abide's own TLS.
        Opening::Tls(_) | Opening::Other(_) => {
            connect.decide(Verdict::Tunnel(Unread::NotHttp));
            let link = match link.filter(|_| hello.alpn.is_none()) {
                Some(link) => link,
                None => match connect.handshake(None, Some(hello.alpn.as_slice())).await {
                    Ok(Handshake::Verified(link, _)) => link,
                    _ => return None,
                },
            };
            tunnel(connect, client, Some(link), Unread::NotHttp).await
        }
    }
}

async fn read(handler: Intercepted, client: Client, link: Option<Link>) -> Option<()> {
    if let Some(link) = link {
        handler.adopt(link).await;
    }
    handler.serve(&client).await
}

/// Without a `link` it makes one.
async fn tunnel(connect: Connect, client: Client, link: Option<Link>, why: Unread) -> Option<()> {
    let link = match link {
        Some(link) => link,
        None => unless_departed(&client, connect.dial()).await?.ok()?,
    };
    connect.note_answer();
    connect.tell_tunnelled(why);
    drop(connect);
    inbound::tunnel::run(client, link.connection().clone(), None).await;
    Some(())
}

/// `requests` is the host's count from before the client saw the certificate.
async fn note_objection(connect: &Connect, objection: Objection, requests: u64) -> Option<()> {
    match objection {
        Objection::None => return None,
        Objection::Certain => connect.known.lock().note_refusal(),
        Objection::Possible => {
            connect.known.lock().suspect_refusal(requests);
            sleep(BENEFIT_OF_DOUBT).await;
            connect.known.lock().confirm_refusal().then_some(())?;
        }
    }
    connect.tell_tunnelled(Unread::Refused);
    Some(())
}

/// `None` if the client's connection ends first. What it sends meanwhile stays unread.
async fn unless_departed<T>(client: &Client, work: impl Future<Output = T>) -> Option<T> {
    const MAX_UNREAD: usize = 256 << 10;
    let _busy = client.registration.begin_request();
    let departure = async {
        while client.connection.lock().unread.len() < MAX_UNREAD {
            if !matches!(client.connection.fill().await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        result = work => Some(result),
        () = departure => None,
    }
}

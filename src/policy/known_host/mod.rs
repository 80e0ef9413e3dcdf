//! What is known of a host that only `'*'` intercepts: whether it can be read.
//!
//! The verdict comes from abide's own handshake with the host, and holds for a minute. The clients can overrule it:
//!
//! - One that ends its handshake with an alert has refused abide's certificate. The host is tunnelled for good.
//! - One that hangs up in its handshake is suspected of that. A request on another connection clears the suspicion.
//! - One that finishes its handshake and leaves may have checked a pin, or only that the port is open. So only that
//!   kind of client is tunnelled, as told by its TLS fingerprint: for good if it offered HTTP/2, which a check of a
//!   port does not, and otherwise for a minute, once it has left twice in a row.

use std::fmt;
use std::time::{Duration, Instant};

/// After this long abide looks at a host afresh.
const VERDICT_LIFE: Duration = Duration::from_secs(60);

/// Why a connection passes unread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    NotIntercepted,
    ClientCertificate,
    Unverified,
    /// abide has no TLS in common with one of the two sides.
    OtherTls,
    /// The host broke off abide's own handshake.
    NoHandshake,
    Refused,
    NotHttp,
    /// The client's TLS names another host than its CONNECT did.
    OtherName,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// With the index of the CA that may vouch for it.
    Read(usize),
    Tunnel(Unread),
}

#[derive(Debug, Default)]
pub struct KnownHost {
    /// By a preset.
    is_claimed: bool,
    /// The latest, even if it is out of date.
    verdict: Option<Verdict>,
    fresh_until: Option<Instant>,
    refusal: Refusal,
    unused: Option<Unused>,
    requests: u64,
}

/// The latest connection that a client closed without a request.
#[derive(Debug)]
struct Unused {
    fingerprint: u64,
    at: Instant,
    offered_http2: bool,
    /// Whether that kind of client did the same with its previous one.
    is_repeat: bool,
}

/// Whether a client has refused abide's certificate.
#[derive(Debug, Default, PartialEq, Eq)]
enum Refusal {
    #[default]
    None,
    Suspected,
    Certain,
}

impl KnownHost {
    pub fn new(is_claimed: bool) -> Self {
        Self {
            is_claimed,
            ..Self::default()
        }
    }

    /// `None` if the host has to be looked at first.
    pub fn verdict(&self, now: Instant) -> Option<Verdict> {
        if self.refusal != Refusal::None {
            return Some(Verdict::Tunnel(Unread::Refused));
        }
        let fresh_until = self.fresh_until?;
        self.verdict.filter(|_| now < fresh_until)
    }

    pub fn decide(&mut self, verdict: Verdict, now: Instant) {
        self.verdict = Some(verdict);
        self.fresh_until = Some(now + VERDICT_LIFE);
    }

    /// The host no longer is as it was when it was looked at.
    pub fn doubt_verdict(&mut self) {
        self.fresh_until = None;
    }

    /// While the host is down, the CA by which its requests may be read and held all the same.
    pub fn presumed_authority(&self, usual: Option<usize>) -> Option<usize> {
        match self.verdict {
            _ if self.refusal != Refusal::None => None,
            Some(Verdict::Read(authority)) => Some(authority),
            Some(Verdict::Tunnel(_)) => None,
            None => usual.filter(|_| self.is_claimed),
        }
    }

    /// How many requests have come inside TLS.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    pub fn note_request(&mut self) {
        self.requests += 1;
        if self.refusal == Refusal::Suspected {
            self.refusal = Refusal::None;
        }
    }

    pub fn note_refusal(&mut self) {
        self.refusal = Refusal::Certain;
    }

    /// A client has seen the certificate and left without a word. Some refuse in that way. Others drop a spare
    /// connection, and those have another in use. `requests` is the count from when this one was opened.
    pub fn suspect_refusal(&mut self, requests: u64) {
        if self.requests == requests && self.refusal == Refusal::None {
            self.refusal = Refusal::Suspected;
        }
    }

    /// A client has finished its handshake and left. `requests` is the count from when it connected.
    pub fn note_unused(
        &mut self,
        fingerprint: u64,
        offered_http2: bool,
        requests: u64,
        now: Instant,
    ) {
        if self.requests == requests {
            let earlier = self.unused.as_ref();
            self.unused = Some(Unused {
                fingerprint,
                at: now,
                offered_http2,
                is_repeat: earlier.is_some_and(|earlier| earlier.fingerprint == fingerprint),
            });
        }
    }

    /// A client has accepted abide's certificate.
    pub fn note_use(&mut self, fingerprint: u64) {
        self.unused
            .take_if(|unused| unused.fingerprint == fingerprint);
    }

    pub fn is_refused_by(&self, fingerprint: u64, now: Instant) -> bool {
        self.unused.as_ref().is_some_and(|unused| {
            unused.fingerprint == fingerprint
                && (unused.offered_http2 || (unused.is_repeat && now < unused.at + VERDICT_LIFE))
        })
    }

    /// Makes a suspicion that no request has cleared final. Returns whether there was one.
    pub fn confirm_refusal(&mut self) -> bool {
        let was_suspected = self.refusal == Refusal::Suspected;
        if was_suspected {
            self.refusal = Refusal::Certain;
        }
        was_suspected
    }
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotIntercepted => "it is not intercepted",
            Self::ClientCertificate => "it asks for a client certificate",
            Self::Unverified => "its certificate does not verify against your roots",
            Self::OtherTls => "abide cannot speak the TLS of the host or of its client",
            Self::NoHandshake => "abide's own TLS handshake with it kept failing",
            Self::Refused => {
                "a client refused abide's certificate; have it trust $ABIDE_CA, or put the host in NO_PROXY"
            }
            Self::NotHttp => "the protocol is not HTTP",
            Self::OtherName => "the client's TLS asks for another name",
        })
    }
}

#[cfg(test)]
mod tests;

//! What is known of a host that only `'*'` intercepts: whether it can be read.

use std::fmt;
use std::time::{Duration, Instant};

/// After this long abide looks at a host afresh.
const MEMORY: Duration = Duration::from_secs(60);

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
    requests: u64,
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
        self.fresh_until = Some(now + MEMORY);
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

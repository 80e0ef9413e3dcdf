//! The ways through abide: where a request enters, and what is spoken on each side.

use std::fmt::{self, Display};

use fastrand::Rng;

use super::dice::pick;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Protocol {
    pub http2: bool,
    pub tls: bool,
}

impl Protocol {
    pub const ALL: [Self; 4] = [
        Self::new(false, false),
        Self::new(false, true),
        Self::new(true, false),
        Self::new(true, true),
    ];

    const fn new(http2: bool, tls: bool) -> Self {
        Self { http2, tls }
    }

    fn choose(dice: &mut Rng) -> Self {
        let [http1, http1_tls, http2, http2_tls] = Self::ALL;
        pick(
            dice,
            &[(72, http1), (12, http1_tls), (7, http2), (9, http2_tls)],
        )
    }

    pub fn scheme(self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// As the `protocol` key has it.
    pub fn version(self) -> &'static str {
        if self.http2 { "http2" } else { "http1" }
    }
}

impl Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = if self.http2 { "HTTP/2" } else { "HTTP/1" };
        write!(out, "{version}{}", if self.tls { " in TLS" } else { "" })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Entrance {
    /// An upstream's own listener, with both endpoints behind it.
    #[default]
    Listener,
    /// The forward proxy, to this endpoint as an intercepted host.
    Intercepted(usize),
    /// The forward proxy, to this endpoint through a tunnel that abide does not read.
    Tunnel(usize),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Path {
    pub entrance: Entrance,
    /// From the client to abide.
    pub front: Protocol,
    /// From abide to the upstream.
    pub back: Protocol,
}

impl Path {
    pub fn choose(dice: &mut Rng) -> Self {
        let endpoint = dice.usize(..2);
        let entrance = pick(
            dice,
            &[
                (78, Entrance::Listener),
                (21, Entrance::Intercepted(endpoint)),
                (1, Entrance::Tunnel(endpoint)),
            ],
        );
        let mut front = Protocol::choose(dice);
        let mut back = Protocol::choose(dice);
        match entrance {
            Entrance::Listener => {}
            // An intercepted request keeps its scheme.
            Entrance::Intercepted(_) => back.tls = front.tls,
            Entrance::Tunnel(_) => {
                front.http2 = false;
                back = front;
            }
        }
        Self {
            entrance,
            front,
            back,
        }
    }

    pub fn is_tunnel(self) -> bool {
        matches!(self.entrance, Entrance::Tunnel(_))
    }

    /// A plain HTTP/1 client gives the forward proxy a whole URL. Every other sends CONNECT first.
    pub fn has_absolute_target(self) -> bool {
        matches!(self.entrance, Entrance::Intercepted(_)) && self.front == Protocol::default()
    }

    /// The name that the client asks for. Names under `.localhost` are loopback without DNS.
    pub fn host(self) -> &'static str {
        match self.entrance {
            Entrance::Intercepted(_) => intercepted_host(self.back),
            Entrance::Listener | Entrance::Tunnel(_) => "localhost",
        }
    }
}

/// The host that abide is configured to reach in this version of HTTP.
pub fn intercepted_host(back: Protocol) -> &'static str {
    if back.http2 {
        "http2.localhost"
    } else {
        "http1.localhost"
    }
}

/// The name of the upstream that has this kind of listener, and reaches the endpoints in this protocol.
pub fn upstream_name(listens_in_tls: bool, back: Protocol) -> String {
    let front = if listens_in_tls { "tls" } else { "plain" };
    format!("{front}-to-{}-{}", back.scheme(), back.version())
}

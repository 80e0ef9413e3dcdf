//! What the seed decides: each request, and what the upstream does to each of its attempts.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::dice::{one_in, pick};
use super::download::{Download, RangeHandling};
use super::path::Path;

const NOISE: usize = 1 << 20;
/// The words by which a rule knows `Fault::WarmingUp`.
pub const TRANSIENT_ERROR: &str = "still warming up";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Get,
    /// A GET of a file, which abide may resume.
    Download,
    Put,
    Post,
    /// A POST with an `Idempotency-Key`.
    KeyedPost,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Stays,
    /// Half-closes while it waits, and then watches for abide to close. Over HTTP/2, it cancels its stream.
    HangsUp,
    /// Resets the connection while it waits.
    Vanishes,
    QuitsUploading,
    QuitsDownloading,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Framing {
    Sized,
    Chunked,
    UntilClose,
}

/// Over HTTP/2, a close or a reset ends only the stream, unless it says otherwise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// 200, and then a graceful end of the whole connection.
    GoAway,
    /// 404.
    Permanent,
    /// 503, after the request has run.
    Unavailable,
    /// 429, with a delay in milliseconds.
    Throttled(u8),
    /// 429 and a close, with the body unread.
    ThrottledEarly,
    /// A 400 that a rule knows by its body.
    WarmingUp,
    /// A 423 on which a rule closes the gate.
    Locked,
    /// A reset, with the body unread.
    ResetEarly,
    Reset,
    /// A reset of the whole connection.
    Crash,
    Close,
    Stall,
    Garbage,
    /// Part of a 200, and then a close.
    Truncated,
    /// Part of a 200, and then silence.
    StalledBody,
    /// Part of a 500, which abide reads for its rules, and then a close.
    TruncatedError,
}

impl Fault {
    pub fn reads_body(self) -> bool {
        !matches!(self, Self::ThrottledEarly | Self::ResetEarly)
    }

    /// Whether a request that arrived whole takes effect. The others are the answers that the rules call safe.
    pub fn runs(self) -> bool {
        self.reads_body() && !matches!(self, Self::Throttled(_) | Self::WarmingUp | Self::Locked)
    }

    pub fn cuts_body(self) -> bool {
        matches!(
            self,
            Self::Truncated | Self::TruncatedError | Self::StalledBody
        )
    }
}

const ORDINARY: &[(u32, Fault)] = &[
    (8_223, Fault::None),
    (20, Fault::GoAway),
    (300, Fault::Permanent),
    (300, Fault::Unavailable),
    (300, Fault::Throttled(1)),
    (50, Fault::ThrottledEarly),
    (400, Fault::WarmingUp),
    (2, Fault::Locked),
    (50, Fault::ResetEarly),
    (80, Fault::Reset),
    (5, Fault::Crash),
    (80, Fault::Close),
    (20, Fault::Stall),
    (20, Fault::Garbage),
    (100, Fault::Truncated),
    (20, Fault::StalledBody),
    (30, Fault::TruncatedError),
];
const DOWNLOAD: &[(u32, Fault)] = &[
    (45, Fault::None),
    (45, Fault::Truncated),
    (1, Fault::StalledBody),
    (3, Fault::Unavailable),
    (3, Fault::Reset),
    // As when a signed URL has expired.
    (3, Fault::Permanent),
];
/// A tunnel has no timeouts, so nothing in it stalls.
const TUNNELLED: &[(u32, Fault)] = &[
    (6, Fault::None),
    (1, Fault::Unavailable),
    (1, Fault::Reset),
    (2, Fault::Truncated),
];
const DOOMED: &[(u32, Fault)] = &[
    (2, Fault::WarmingUp),
    (2, Fault::Unavailable),
    (1, Fault::Reset),
];
const NEVER_ANSWERED: &[(u32, Fault)] = &[
    (2, Fault::Throttled(1)),
    (3, Fault::Throttled(250)),
    (1, Fault::Stall),
];
const UNTIL_ABANDONED: &[(u32, Fault)] = &[(1, Fault::Throttled(5))];
const ABANDONED: &[(u32, Fault)] = &[
    (12, Fault::None),
    (4, Fault::Unavailable),
    (3, Fault::Reset),
    (1, Fault::Permanent),
];

pub struct Plan {
    pub id: usize,
    pub kind: Kind,
    pub conduct: Conduct,
    pub path: Path,
    pub body: Bytes,
    pub chunked: bool,
    pub streamed: bool,
    /// On an `outlive_client` route.
    pub saved: bool,
    pub http10: bool,
    pub download: Option<Download>,
    /// How long a client that leaves waits first.
    pub lingers: Duration,
    /// Whether that counts from the first attempt's arrival.
    pub awaits_arrival: bool,
    /// Every attempt fails, so abide must give up.
    doomed: bool,
}

impl Plan {
    pub fn method(&self) -> &'static str {
        match self.kind {
            Kind::Get | Kind::Download => "GET",
            Kind::Put => "PUT",
            Kind::Post | Kind::KeyedPost => "POST",
        }
    }

    /// Such a request meets no limit, and is not answered while its client waits.
    pub fn is_patient(&self) -> bool {
        matches!(self.conduct, Conduct::HangsUp | Conduct::Vanishes)
    }

    pub fn target(&self) -> String {
        let route = if self.saved {
            "saved"
        } else if self.streamed {
            "streamed"
        } else if self.kind == Kind::Download {
            "download"
        } else {
            "buffered"
        };
        let patience = if self.is_patient() {
            "patient"
        } else {
            "hasty"
        };
        format!("/{route}/{patience}/{}", self.id)
    }

    /// All but the host and the framing.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let key = (self.kind == Kind::KeyedPost).then(|| ("Idempotency-Key", self.id.to_string()));
        let range = self.download.as_ref().and_then(|file| file.range.clone());
        key.into_iter().chain(range.map(|range| ("Range", range)))
    }
}

/// The id in a target that `Plan::target` made.
pub fn id_in(target: &str) -> Option<usize> {
    target.rsplit('/').next()?.parse().ok()
}

/// The upstream's part in one attempt.
pub struct Move {
    /// How many attempts of this request arrived before it.
    pub earlier: u32,
    pub fault: Fault,
    pub body: Bytes,
    pub framing: Framing,
    /// The share of the body that goes out, if the fault cuts it short.
    pub share: f64,
    /// The error code with which HTTP/2 cuts it short.
    pub reason: h2::Reason,
    pub range_handling: RangeHandling,
}

#[derive(Default)]
struct Progress {
    arrivals: AtomicU32,
    abandoned: AtomicBool,
}

pub struct Script {
    seed: u64,
    /// Every body is a piece of this. It begins with `TRANSIENT_ERROR`.
    noise: Bytes,
    progress: Vec<Progress>,
}

impl Script {
    pub fn new(seed: u64, requests: usize) -> Self {
        let mut noise = vec![0; NOISE];
        Rng::with_seed(seed).fill(&mut noise);
        noise[..TRANSIENT_ERROR.len()].copy_from_slice(TRANSIENT_ERROR.as_bytes());
        Self {
            seed,
            noise: noise.into(),
            progress: (0..requests).map(|_| Progress::default()).collect(),
        }
    }

    pub fn plan(&self, id: usize) -> Plan {
        let dice = &mut self.dice(id, 0);
        let path = Path::choose(dice);
        let kind = pick(
            dice,
            &[
                (35, Kind::Get),
                (5, Kind::Download),
                (10, Kind::Put),
                (40, Kind::Post),
                (10, Kind::KeyedPost),
            ],
        );
        let saved = match kind {
            _ if path.is_tunnel() => false,
            Kind::Put => one_in(dice, 8),
            Kind::Post => one_in(dice, 80),
            _ => false,
        };
        let conducts: &[_] = match kind {
            _ if path.is_tunnel() => &[(1, Conduct::Stays)],
            // A PUT can always be resent, so no fault ends it while its client is leaving.
            Kind::Put if saved => &[(1, Conduct::Stays), (2, Conduct::HangsUp)],
            _ if saved => &[(9, Conduct::Stays), (1, Conduct::QuitsUploading)],
            Kind::Download => &[(19, Conduct::Stays), (1, Conduct::QuitsDownloading)],
            _ => &[
                (955, Conduct::Stays),
                (25, Conduct::HangsUp),
                (10, Conduct::Vanishes),
                (5, Conduct::QuitsUploading),
                (5, Conduct::QuitsDownloading),
            ],
        };
        let has_body = !matches!(kind, Kind::Get | Kind::Download);
        let conduct = match pick(dice, conducts) {
            // An HTTP/2 head cannot be sent by halves.
            Conduct::QuitsUploading if path.front.http2 && !has_body => Conduct::Stays,
            conduct => conduct,
        };
        let http10 = !path.front.http2 && !path.is_tunnel() && one_in(dice, 100);
        let download = (kind == Kind::Download)
            .then(|| Download::choose(dice, |dice, length| self.noise(dice, length)));
        Plan {
            id,
            kind,
            conduct,
            path,
            body: if has_body {
                self.body(dice)
            } else {
                Bytes::new()
            },
            chunked: has_body && !http10 && one_in(dice, 5),
            streamed: has_body && !saved && one_in(dice, 30),
            saved,
            http10,
            download,
            lingers: Duration::from_micros(dice.u64(..15_000)),
            awaits_arrival: saved || dice.bool(),
            doomed: one_in(dice, 200),
        }
    }

    /// Counts an attempt of this request as arrived, and says what becomes of it.
    pub fn next_move(&self, plan: &Plan) -> Move {
        let earlier = self.progress[plan.id].arrivals.fetch_add(1, SeqCst);
        let dice = &mut self.dice(plan.id, 1 + earlier);
        let fault = match pick(dice, self.faults(plan)) {
            // An HTTP/2 client cannot see when abide learns that it has left, and till then a refusal counts as told.
            Fault::Permanent if plan.is_patient() && plan.path.front.http2 => Fault::None,
            fault => fault,
        };
        let framing = match &plan.download {
            Some(download) if download.sized => Framing::Sized,
            Some(_) => Framing::Chunked,
            // Closing with the request unread is a reset, so it cannot mark the end of a body.
            None if plan.is_patient() || !fault.reads_body() => Framing::Sized,
            None => pick(
                dice,
                &[
                    (70, Framing::Sized),
                    (28, Framing::Chunked),
                    (2, Framing::UntilClose),
                ],
            ),
        };
        let body = self.body(dice);
        let anywhere = dice.f64();
        Move {
            earlier,
            fault,
            body: match fault {
                Fault::WarmingUp => self.noise.slice(..TRANSIENT_ERROR.len() + body.len()),
                // A long early answer could block while abide is still writing the request.
                Fault::ThrottledEarly => body.slice(..2),
                _ => body,
            },
            framing,
            share: pick(dice, &[(1, 0.0), (3, anywhere), (1, 1.0)]),
            reason: pick(
                dice,
                &[(2, h2::Reason::INTERNAL_ERROR), (1, h2::Reason::CANCEL)],
            ),
            range_handling: RangeHandling::choose(dice),
        }
    }

    fn faults(&self, plan: &Plan) -> &'static [(u32, Fault)] {
        if plan.path.is_tunnel() {
            TUNNELLED
        } else if plan.is_patient() && !plan.saved {
            NEVER_ANSWERED
        } else if plan.is_patient() && self.progress[plan.id].abandoned.load(SeqCst) {
            ABANDONED
        } else if plan.is_patient() {
            UNTIL_ABANDONED
        } else if plan.doomed {
            DOOMED
        } else if plan.kind == Kind::Download {
            DOWNLOAD
        } else {
            ORDINARY
        }
    }

    pub fn has_arrived(&self, id: usize) -> bool {
        self.progress[id].arrivals.load(SeqCst) > 0
    }

    /// The client is done with this request, so the upstream may let a saved write end.
    pub fn abandon(&self, id: usize) {
        self.progress[id].abandoned.store(true, SeqCst);
    }

    /// About one in thirty is too large for `limits.body_memory`.
    fn body(&self, dice: &mut Rng) -> Bytes {
        let most = pick(
            dice,
            &[(700, 512), (250, 8 << 10), (45, 64 << 10), (5, 512 << 10)],
        );
        let length = dice.usize(2..most);
        self.noise(dice, length)
    }

    fn noise(&self, dice: &mut Rng, length: usize) -> Bytes {
        let start = dice.usize(TRANSIENT_ERROR.len()..NOISE - length);
        self.noise.slice(start..start + length)
    }

    fn dice(&self, id: usize, turn: u32) -> Rng {
        let mix = |seed: u64, part: u64| Rng::with_seed(seed ^ part).u64(..);
        Rng::with_seed([self.seed, id as u64, turn.into()].into_iter().fold(0, mix))
    }
}

//! What the seed decides: each request, and what the upstream does to each of its attempts.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;

const NOISE: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Get,
    Put,
    Post,
    /// A POST with an `Idempotency-Key`.
    KeyedPost,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conduct {
    Stays,
    /// Half-closes while it waits, and then watches for abide to close.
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

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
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
}

pub struct Plan<'a> {
    pub id: usize,
    pub kind: Kind,
    pub conduct: Conduct,
    pub body: &'a [u8],
    pub chunked: bool,
    pub streamed: bool,
    pub http10: bool,
    /// How long a client that leaves waits first, and whether that counts from the first attempt's arrival.
    pub lingers: (Duration, bool),
    /// Every attempt fails, so abide must give up.
    doomed: bool,
}

impl Plan<'_> {
    pub fn method(&self) -> &'static str {
        match self.kind {
            Kind::Get => "GET",
            Kind::Put => "PUT",
            Kind::Post | Kind::KeyedPost => "POST",
        }
    }

    /// Such a request is never answered and meets no limit, so only its client's leaving can end it.
    pub fn is_patient(&self) -> bool {
        matches!(self.conduct, Conduct::HangsUp | Conduct::Vanishes)
    }

    pub fn target(&self) -> String {
        let upload = if self.streamed {
            "streamed"
        } else {
            "buffered"
        };
        format!(
            "/{upload}/{}/{}",
            if self.is_patient() {
                "patient"
            } else {
                "hasty"
            },
            self.id
        )
    }
}

/// The upstream's part in one attempt.
pub struct Move<'a> {
    pub fault: Fault,
    pub body: &'a [u8],
    pub framing: Framing,
    /// The share of the body that goes out, if the fault cuts it short.
    pub share: f64,
}

pub struct Script {
    seed: u64,
    /// Every body is a piece of this.
    noise: Vec<u8>,
    /// How many attempts of each request have arrived.
    arrivals: Vec<AtomicU32>,
}

impl Script {
    pub fn new(seed: u64, requests: usize) -> Self {
        let mut noise = vec![0; NOISE];
        Rng::with_seed(seed).fill(&mut noise);
        Self {
            seed,
            noise,
            arrivals: (0..requests).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    pub fn plan(&self, id: usize) -> Plan<'_> {
        let dice = &mut self.dice(id, 0);
        let kind = pick(
            dice,
            &[
                (40, Kind::Get),
                (10, Kind::Put),
                (40, Kind::Post),
                (10, Kind::KeyedPost),
            ],
        );
        let conduct = pick(
            dice,
            &[
                (955, Conduct::Stays),
                (25, Conduct::HangsUp),
                (10, Conduct::Vanishes),
                (5, Conduct::QuitsUploading),
                (5, Conduct::QuitsDownloading),
            ],
        );
        let (has_body, http10) = (kind != Kind::Get, dice.u32(..100) == 0);
        Plan {
            id,
            kind,
            conduct,
            body: if has_body { self.body(dice) } else { &[] },
            chunked: has_body && !http10 && dice.u32(..5) == 0,
            streamed: has_body && dice.u32(..30) == 0,
            http10,
            lingers: (Duration::from_micros(dice.u64(..15_000)), dice.bool()),
            doomed: dice.u32(..200) == 0,
        }
    }

    /// Counts an attempt of this request as arrived, and says what becomes of it.
    pub fn next_move(&self, plan: &Plan) -> Move<'_> {
        let dice = &mut self.dice(plan.id, 1 + self.arrivals[plan.id].fetch_add(1, SeqCst));
        let faults: &[(u32, Fault)] = if plan.is_patient() {
            &[
                (2, Fault::Throttled(1)),
                (3, Fault::Throttled(250)),
                (1, Fault::Stall),
            ]
        } else if plan.doomed {
            &[
                (2, Fault::WarmingUp),
                (2, Fault::Unavailable),
                (1, Fault::Reset),
            ]
        } else {
            &[
                (8_248, Fault::None),
                (300, Fault::Permanent),
                (300, Fault::Unavailable),
                (300, Fault::Throttled(1)),
                (50, Fault::ThrottledEarly),
                (400, Fault::WarmingUp),
                (2, Fault::Locked),
                (50, Fault::ResetEarly),
                (80, Fault::Reset),
                (80, Fault::Close),
                (20, Fault::Stall),
                (20, Fault::Garbage),
                (100, Fault::Truncated),
                (20, Fault::StalledBody),
                (30, Fault::TruncatedError),
            ]
        };
        let fault = pick(dice, faults);
        let framing = match pick(
            dice,
            &[
                (70, Framing::Sized),
                (28, Framing::Chunked),
                (2, Framing::UntilClose),
            ],
        ) {
            _ if plan.is_patient() => Framing::Sized,
            framing => framing,
        };
        let (body, anywhere) = (self.body(dice), dice.f64());
        Move {
            fault,
            body,
            framing,
            share: pick(dice, &[(1, 0.0), (3, anywhere), (1, 1.0)]),
        }
    }

    pub fn has_arrived(&self, id: usize) -> bool {
        self.arrivals[id].load(SeqCst) > 0
    }

    /// About one in thirty is too large for `limits.body_memory`.
    fn body(&self, dice: &mut Rng) -> &[u8] {
        let most = pick(
            dice,
            &[(700, 512), (250, 8 << 10), (45, 64 << 10), (5, 512 << 10)],
        );
        let length = dice.usize(2..most);
        &self.noise[dice.usize(..NOISE - length)..][..length]
    }

    fn dice(&self, id: usize, turn: u32) -> Rng {
        let mix = |seed: u64, part: u64| Rng::with_seed(seed ^ part).u64(..);
        Rng::with_seed([self.seed, id as u64, turn.into()].into_iter().fold(0, mix))
    }
}

fn pick<T: Copy>(dice: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut roll = dice.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    for &(weight, choice) in choices {
        if roll < weight {
            return choice;
        }
        roll -= weight;
    }
    unreachable!("the roll is below the sum of the weights")
}

/// The body in chunks, without the empty one that ends it.
pub fn chunks(body: &[u8]) -> Vec<u8> {
    let framed =
        |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    body.chunks(5_000).map(framed).collect::<Vec<_>>().concat()
}

pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

//! Why abide gave up. One closed set feeds the `Abide-Gave-Up` header, the log and the metric.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Deadline,
    Attempts,
    RetryAfter,
    NotIdempotent,
    BodyTooLarge,
    NotReady,
    Blocked,
    Overloaded,
    Shutdown,
    Unconfirmed,
    Outage,
    Budget,
    Superseded,
    InDoubt,
}

impl Reason {
    pub const ALL: [Self; 14] = [
        Self::Deadline,
        Self::Attempts,
        Self::RetryAfter,
        Self::NotIdempotent,
        Self::BodyTooLarge,
        Self::NotReady,
        Self::Blocked,
        Self::Overloaded,
        Self::Shutdown,
        Self::Unconfirmed,
        Self::Outage,
        Self::Budget,
        Self::Superseded,
        Self::InDoubt,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deadline => "deadline",
            Self::Attempts => "attempts",
            Self::RetryAfter => "retry_after",
            Self::NotIdempotent => "not_idempotent",
            Self::BodyTooLarge => "body_too_large",
            Self::NotReady => "not_ready",
            Self::Blocked => "blocked",
            Self::Overloaded => "overloaded",
            Self::Shutdown => "shutdown",
            Self::Unconfirmed => "unconfirmed",
            Self::Outage => "outage",
            Self::Budget => "budget",
            Self::Superseded => "superseded",
            Self::InDoubt => "in_doubt",
        }
    }

    /// What a person can do about it.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Deadline => {
                "raise `deadline`, and any shorter timeout of the client's, to keep trying for longer"
            }
            Self::Attempts => "raise `max_attempts` to try more often",
            Self::RetryAfter => {
                "the server asked for no retry, or for a delay that does not fit; raise `deadline` to wait a delay out"
            }
            Self::NotIdempotent => {
                "to allow a resend, set `idempotent: true` on a route, or `safe_to_resend: true` on a rule for the response"
            }
            Self::BodyTooLarge => {
                "the body was not kept; see `limits.body`, or `limits.body_memory` for a stream"
            }
            Self::NotReady => "see `abide status`, or raise `deadline` to wait for longer",
            Self::Blocked => "waiting cannot help; fix the cause and abide recovers by itself",
            Self::Overloaded => {
                "raise the limit that was reached, or make room in TMPDIR and `data_dir`"
            }
            Self::Shutdown => "raise `shutdown.grace` to drain for longer",
            Self::Unconfirmed => {
                "the write was sent once and may have taken effect; check before repeating it"
            }
            Self::Outage => {
                "the same request has been retried to its deadline already; `--rerun` outlasts a longer outage"
            }
            Self::Budget => {
                "many requests are failing, and more retries would only add to the upstream's load"
            }
            Self::InDoubt => {
                "an attempt may have run, and its repeat was refused, perhaps for that very reason; check its effect"
            }
            Self::Superseded => {
                "a later write to the same path has been sent, and a resend could have undone it"
            }
        }
    }
}

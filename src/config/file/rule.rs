//! Rules and matchers.

use super::values::{Count, Either, Entries, Located, Period, Span, Status, Text, Verb};

sections! {
    pub struct Rule {
        /// The label in metrics and logs.
        pub name: Option<Text>,
        /// Which requests the rule is for. Default: all.
        pub request: RequestMatcher,
        /// Which responses the rule is for. Its status defaults to 400-599.
        pub response: ResponseMatcher,
        /// What to do on a match. Default: retry.
        pub action: Action,
        /// Retry even a request that is not idempotent. Default: false.
        pub safe_to_resend: bool,
        /// The rule holds only for something that a write through abide created at most this long ago.
        pub after_write: Option<Located<Either<Period, AfterWrite>>>,
        /// The rule holds only if a delete through abide, of anything, succeeded at most this long ago.
        pub after_delete: Option<Located<Either<Period, AfterWrite>>>,
        /// Whether the response means "slow down". Default: true for a 429 and for RESOURCE_EXHAUSTED.
        pub throttling: Option<bool>,
        /// How long to retry from the rule's first match. Never beyond the request's deadline.
        pub deadline: Option<Period>,
        /// The most attempts that a request may make while this rule matches. Default: none.
        pub max_attempts: Option<Count>,
        /// Where to find the server's delay, or a fixed one. The first that can be read is used.
        pub delay: Vec<Located<Either<Span, Delay>>>,
    }

    pub struct AfterWrite {
        /// How long ago the write may have been.
        pub within: Option<Period>,
        /// Where the thing must be named. Default: any.
        pub named_in: NamedIn,
        /// Whether the write must have gone to the same host. Default: false.
        pub same_host: bool,
        /// How long to retry if abide saw no such write, 5s at most. Default: not at all.
        pub unseen: Option<Located<Period>>,
    }

    pub struct Delay {
        /// The response header that holds the delay.
        pub header: Option<Text>,
        /// With `header`: a regex whose first group, in the header's value, holds the delay.
        pub regex: Option<Text>,
        /// A regex whose first group, in the response body, holds the delay.
        pub body: Option<Text>,
        /// How the delay is written. Default: seconds.
        pub format: DelayFormat,
    }

    /// Every part that is given must hold. A list means any of its items.
    pub struct RequestMatcher {
        /// HTTP methods.
        pub method: Vec<Verb>,
        /// A host name (which covers those under it), `*.example.com`, or a regex searched for in the name. None has a port.
        pub host: Vec<Text>,
        /// A regex searched for in the client's path, without the query.
        pub path: Vec<Text>,
        /// A regex searched for in the query, without the `?`.
        pub query: Vec<Text>,
        /// Header names, and regexes that must match a whole value.
        pub headers: Entries<Vec<Text>>,
        /// A regex searched for in the body.
        pub body: Vec<Text>,
        /// JSONPaths, and regexes that must match a whole selected value.
        pub json: Entries<Vec<Text>>,
        /// Matchers that must fail.
        pub not: Vec<RequestMatcher>,
    }

    /// Every part that is given must hold. A list means any of its items.
    pub struct ResponseMatcher {
        /// Codes, classes such as `5xx`, or ranges such as `420-429`.
        pub status: Vec<Status>,
        /// A regex searched for in the status line's phrase.
        pub reason: Vec<Text>,
        /// Header names, and regexes that must match a whole value.
        pub headers: Entries<Vec<Text>>,
        /// The error's code, wherever the API puts it. One `*` may stand for any text.
        pub code: Vec<Text>,
        /// A phrase in the error's message, in any case. `*` stands for any text.
        pub message: Vec<Text>,
        /// Codes, each with phrases of which its message must hold one. `'*'` is any message.
        pub errors: Entries<Vec<Text>>,
        /// A regex searched for in the decoded body.
        pub body: Vec<Text>,
        /// JSONPaths, and regexes that must match a whole selected value.
        pub json: Entries<Vec<Text>>,
        /// A regex searched for in the first event of a stream of server-sent events.
        pub first_event: Vec<Text>,
        /// gRPC statuses, by name or number, in the head or in trailers that come before any message.
        pub grpc_status: Vec<Text>,
        /// Matchers that must fail.
        pub not: Vec<ResponseMatcher>,
    }
}

words! {
    pub enum Action {
        /// Send the request again.
        #[default]
        Retry,
        /// Hand the response over at once.
        Pass,
        /// Retry, and close the gate for everyone.
        Hold,
    }

    pub enum NamedIn {
        /// In the request's URL or body, or in the error's message.
        #[default]
        Any,
        /// The request is for the thing's own URL.
        Url,
        /// In the error's message.
        Error,
        /// In a header that holds the request's credentials.
        Credential,
    }

    pub enum DelayFormat {
        /// Seconds to wait, fractions allowed.
        #[default]
        Seconds,
        /// Milliseconds to wait.
        Milliseconds,
        /// Such as `1m30s`.
        Duration,
        /// A moment, in seconds since 1970.
        Epoch,
        /// A moment, as an HTTP date or in RFC 3339.
        Date,
    }
}

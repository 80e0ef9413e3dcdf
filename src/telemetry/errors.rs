//! The subscriber that reads the upstreams' errors: for the table of errors, the log, and the history's quotes.
//!
//! A request only leaves a copy in the backlog. The reading is done on another thread, a little later, or as soon
//! as someone asks for the table.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::percent_decode;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::info;

use super::backlog::{Backlog, Unread};
use super::event::{Event, RequestEvent, Subscriber};
use super::exchange::{Exchange, Quote, Role};
use super::missing::Missing;
use super::text::shortened;
use super::{history, log};
use crate::config::{BaseUrl, LogRequests};
use crate::learn::Description;
use crate::learn::suggestion::Suggestion;
use crate::learn::table::{ErrorRow, Table};
use crate::message::{RequestHead, ResponseHead};
use crate::policy::grpc;
use crate::policy::matcher::{Content, RequestView, ResponseView, Sample};

/// The reader rests this many times as long as it has worked, so a flood of errors costs a tenth of a core.
const REST_RATIO: u32 = 9;
const LEAST_REST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Errors {
    backlog: Mutex<Backlog>,
    arrived: Notify,
    /// Held while a batch is read. It keeps the latest quote, which like errors share.
    reading: Mutex<Option<Arc<Quote>>>,
    table: Mutex<Table<Latest>>,
    missing: Missing,
}

/// As much of a row's latest error as it takes to judge it again.
struct Latest {
    url: BaseUrl,
    request: RequestHead,
    response: ResponseHead,
    sample: Sample,
    created: Option<Arc<AtomicBool>>,
    /// A rule that has been loaded since, and that matches it.
    new_rule: Option<String>,
}

impl Subscriber for Errors {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Request(request, RequestEvent::Copied(exchange))
                if exchange.role != Role::Success && log::errors() =>
            {
                self.missing.note_error(request, exchange);
                let unread = Unread::new(exchange);
                let mut backlog = self.backlog.lock();
                if backlog.is_empty() {
                    self.arrived.notify_one();
                }
                backlog.push(unread);
            }
            Event::Request(request, RequestEvent::Finished(ending))
                if ending.status.is_some_and(|status| status.is_success()) =>
            {
                self.missing.note_success(request)
            }
            _ => {}
        }
    }
}

impl Errors {
    /// Reads errors as they come, and never returns.
    pub async fn keep_reading(self: Arc<Self>) {
        loop {
            self.arrived.notified().await;
            let began = Instant::now();
            self.catch_up().await;
            sleep(LEAST_REST.max(began.elapsed() * REST_RATIO)).await;
        }
    }

    /// Afterwards every error so far is in the table, and has its quote.
    pub async fn catch_up(self: &Arc<Self>) {
        if !self.backlog.lock().is_empty() || self.reading.is_locked() {
            let errors = self.clone();
            _ = spawn_blocking(move || errors.read_backlog()).await;
        }
    }

    /// Most recently seen first.
    pub fn rows(&self) -> Vec<ErrorRow> {
        let mut table = self.table.lock();
        if !log::errors() {
            *table = Table::default();
        }
        let row = |(row, latest): (&ErrorRow, &mut Latest)| ErrorRow {
            rule: row.rule.clone().or(latest.new_rule.clone()),
            created: latest
                .created
                .as_ref()
                .is_some_and(|created| created.load(Relaxed)),
            ..row.clone()
        };
        table.rows().map(row).collect()
    }

    /// After a reload, gives each row the rule that would match it now. `judge` is given the name of the upstream and
    /// the URL that answered, and names that rule. Blocks.
    pub fn judge_again(
        &self,
        judge: impl Fn(&str, &BaseUrl, &RequestView<'_>, &ResponseView<'_>) -> Option<String>,
    ) {
        self.read_backlog();
        for (row, latest) in self.table.lock().rows() {
            let request = RequestView::new(&latest.request, Content::Opaque);
            let response = ResponseView::new(&latest.response, Content::Read(&latest.sample));
            latest.new_rule = judge(&row.upstream, &latest.url, &request, &response);
        }
    }

    fn read_backlog(&self) {
        let mut latest = self.reading.lock();
        let batch = self.backlog.lock().take_all();
        for Unread {
            exchange, count, ..
        } in batch
        {
            let sample = exchange.sample();
            let (row, quote) = read(&exchange, &sample, count);
            latest.take_if(|latest| **latest != quote);
            _ = exchange
                .quote
                .set(latest.get_or_insert(Arc::new(quote)).clone());
            if exchange.role == Role::Error {
                let kept = Latest {
                    url: exchange.url.clone(),
                    request: exchange.request.expose().clone(),
                    response: exchange.response.clone(),
                    sample,
                    created: exchange.created.clone(),
                    new_rule: None,
                };
                let is_new = self.table.lock().add(row.clone(), kept);
                log_error(&row, is_new);
            }
        }
    }
}

fn read(exchange: &Exchange, sample: &Sample, count: u64) -> (ErrorRow, Quote) {
    let fields = &exchange.response.fields;
    let grpc_status = grpc::status(fields).filter(|status| *status != 0);
    let grpc_message = grpc_status.map(|_| fields.get("grpc-message").unwrap_or_default());
    let (said, is_whole) = match grpc_message {
        Some(encoded) => (percent_decode(encoded).into(), true),
        None => (Cow::from(&*sample.bytes), sample.complete),
    };
    let mut credentials = exchange.credentials();
    credentials.add_handed_out(&said);
    let path = credentials.blank_path(exchange.request.expose().uri.path());
    let path = shortened(&path).to_owned();
    let description = Description::in_answer_to(&path, &credentials.blank(&said), is_whole);
    let response = ResponseView::new(&exchange.response, Content::Read(sample));
    let (method, host) = (
        shortened(exchange.request.expose().method.as_str()),
        exchange.url.host(),
    );
    let quote = Quote {
        words: description.message.clone(),
        pattern: pattern(exchange, &response)
            .map(|found| shortened(&credentials.blank_text(&found)).to_owned()),
    };
    let row = ErrorRow {
        upstream: exchange.config.name.to_string(),
        suggested: Suggestion::new(
            (method, &host),
            exchange.idempotent,
            &response,
            &description,
        ),
        host,
        destination: match exchange.config.urls[..] {
            [] => history::host_name(&exchange.url),
            _ => exchange.config.name.to_string(),
        },
        method: method.to_owned(),
        path,
        status: exchange.response.status.as_u16(),
        grpc_status,
        grpc_name: grpc_status.and_then(grpc::status_name).map(str::to_owned),
        message: description.message,
        count,
        last_seen: humantime::format_rfc3339_millis(exchange.started + exchange.took).to_string(),
        rule: exchange.rule.as_deref().map(str::to_owned),
        suggestion: description.regex,
        idempotent: exchange.idempotent,
        created: false,
    };
    (row, quote)
}

fn pattern(exchange: &Exchange, response: &ResponseView<'_>) -> Option<String> {
    let name = exchange.rule.as_ref()?;
    let mut rules = exchange
        .config
        .rules
        .iter()
        .filter(|rule| rule.name == *name);
    rules.find_map(|rule| rule.response.matched_pattern(response))
}

fn log_error(row: &ErrorRow, is_new: bool) {
    let is_wanted = match log::requests() {
        LogRequests::All => true,
        LogRequests::Eventful => is_new && row.rule.is_none(),
        LogRequests::None => false,
    };
    if is_wanted {
        let ErrorRow {
            upstream,
            host,
            method,
            path,
            status,
            grpc_status,
            ..
        } = row;
        let rule = row.rule.as_deref();
        let said = Some(&row.message).filter(|message| !message.is_empty());
        let how = if rule.is_some() { "a rule" } else { "no rule" };
        info!(target: log::REQUEST, upstream, host, method, path, status, grpc_status, rule, said, "{how} matched this error");
    }
}

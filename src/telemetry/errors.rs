//! The subscriber that reads the upstreams' errors: for the table of errors, the log, and the history's quotes.
//!
//! A request only leaves a copy in the backlog. The reading is done on another thread, a little later, or as soon
//! as someone asks for the table.

use std::sync::Arc;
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
use super::log;
use super::text::shortened;
use crate::config::LogRequests;
use crate::learn::Description;
use crate::learn::table::{ErrorRow, Table};
use crate::policy::grpc;
use crate::policy::matcher::{Content, ResponseView, Sample};

/// The reader rests this many times as long as it has worked, so a flood of errors costs a tenth of a core.
const REST_RATIO: u32 = 9;
const LEAST_REST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Errors {
    backlog: Mutex<Backlog>,
    arrived: Notify,
    /// Held while a batch is read. It keeps the latest quote, which like errors share.
    reading: Mutex<Option<Arc<Quote>>>,
    table: Mutex<Table>,
}

impl Subscriber for Errors {
    fn on(&self, event: Event<'_>) {
        if let Event::Request(_, RequestEvent::Copied(exchange)) = event
            && exchange.role != Role::Success
            && log::errors()
        {
            let unread = Unread::new(exchange);
            let mut backlog = self.backlog.lock();
            if backlog.is_empty() {
                self.arrived.notify_one();
            }
            backlog.push(unread);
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
        table.rows()
    }

    fn read_backlog(&self) {
        let mut latest = self.reading.lock();
        let batch = self.backlog.lock().take_all();
        for Unread {
            exchange, count, ..
        } in batch
        {
            let (row, quote) = read(&exchange, count);
            latest.take_if(|latest| **latest != quote);
            _ = exchange
                .quote
                .set(latest.get_or_insert(Arc::new(quote)).clone());
            if exchange.role == Role::Error {
                let is_new = self.table.lock().add(row.clone());
                log_error(&row, is_new);
            }
        }
    }
}

fn read(exchange: &Exchange, count: u64) -> (ErrorRow, Quote) {
    let sample = exchange.sample();
    let mut credentials = exchange.credentials();
    credentials.add_handed_out(&sample.bytes);
    let path = credentials.blank_path(exchange.request.uri.path());
    let path = shortened(&path).to_owned();
    let fields = &exchange.response.fields;
    let grpc_status = grpc::status(fields).filter(|status| *status != 0);
    let description = match grpc_status {
        Some(_) => {
            let encoded = fields.get("grpc-message").unwrap_or_default();
            let decoded: Vec<u8> = percent_decode(encoded).collect();
            Description::in_answer_to(&path, &credentials.blank(&decoded), true)
        }
        None => {
            Description::in_answer_to(&path, &credentials.blank(&sample.bytes), sample.complete)
        }
    };
    let quote = Quote {
        words: description.message.clone(),
        pattern: pattern(exchange, &sample)
            .map(|found| shortened(&credentials.blank_text(&found)).to_owned()),
    };
    let row = ErrorRow {
        upstream: exchange.config.name.to_string(),
        host: exchange.url.host(),
        method: shortened(exchange.request.method.as_str()).to_owned(),
        path,
        status: exchange.response.status.as_u16(),
        grpc_status,
        message: description.message,
        count,
        last_seen: humantime::format_rfc3339_millis(exchange.started + exchange.took).to_string(),
        rule: exchange.rule.as_deref().map(str::to_owned),
        suggestion: description.regex,
        idempotent: exchange.idempotent,
    };
    (row, quote)
}

fn pattern(exchange: &Exchange, sample: &Sample) -> Option<String> {
    let name = exchange.rule.as_ref()?;
    let response = ResponseView::new(&exchange.response, Content::Read(sample));
    let mut rules = exchange
        .config
        .rules
        .iter()
        .filter(|rule| rule.name == *name);
    rules.find_map(|rule| rule.response.matched_pattern(&response))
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

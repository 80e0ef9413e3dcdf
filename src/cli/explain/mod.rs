//! `abide explain`: the proxy's own decision, on a response from a file.

mod decision;
mod exchange;
mod report;
pub mod transcript;

use std::hash::RandomState;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use self::decision::Decision;
use self::exchange::{Exchange, origin, read};
use self::report::{NO_HOST, Report};
use super::error::{Error, Result};
use super::options::Options;
use super::output;
use crate::config::{BaseUrl, Config, Purpose, Upstream};
use crate::destination::HostRules;
use crate::message::RequestHead;
use crate::policy::context::{Change, Digester, Memory, Mentions, Recalled};
use crate::policy::matcher::{Content, RequestView};

#[derive(clap::Args)]
pub struct Args {
    /// What `curl -i` printed, or - for standard input
    #[arg(value_name = "FILE")]
    response: PathBuf,
    /// The upstream whose rules apply, if there are several
    #[arg(long, value_name = "UPSTREAM")]
    name: Option<String>,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: String,
    /// The request's path with its query, or its whole URL
    #[arg(long, default_value = "/")]
    path: String,
    /// A header of the request
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The request's body
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    data: Option<String>,
    /// A file that holds the request's body, which may be binary
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    data_file: Option<PathBuf>,
    /// A call that came just before, such as 'POST /things'
    #[arg(long, value_name = "METHOD URL")]
    after: Option<String>,
    /// A header of that call
    #[arg(long, value_name = "NAME: VALUE", requires = "after")]
    after_header: Vec<String>,
    /// The body of that call
    #[arg(
        long,
        value_name = "TEXT",
        requires = "after",
        allow_hyphen_values = true
    )]
    after_data: Option<String>,
    /// What `curl -i` printed for that call [default: an empty 200]
    #[arg(long, value_name = "FILE", requires = "after")]
    after_response: Option<PathBuf>,
    /// Print JSON, with `action` and `rule`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub fn explain(mut args: Args, file: Option<PathBuf>) -> Result {
    let head = exchange::request(
        &args.method,
        &args.path,
        &args.headers,
        ["--method", "--path or --header"],
    )?;
    let host = origin(&head);
    // Rules can be tried without a server.
    let unused = host
        .as_ref()
        .map_or(format!("http://{NO_HOST}"), BaseUrl::to_string);
    let (config, _) =
        take(&mut args.options).load_trusting(file, Purpose::Private, Some(unused))?;
    let upstream = choose(&config, args.name.as_deref(), host.as_ref())?;
    let rules = HostRules::new(upstream, host.as_ref().filter(|_| upstream.urls.is_empty()));
    let transcript = transcript::parse(&read(&args.response)?).map_err(Error::Usage)?;
    let earlier = earlier_call(&args, &head, upstream)?;
    let data = match &args.data_file {
        Some(path) => read(path)?,
        None => args.data.unwrap_or_default().into_bytes(),
    };
    let size = data.len() as u64;
    let exchange = Exchange::new(head, data, transcript, upstream);
    let (mut request, response) = (exchange.request(), exchange.response());

    let mut signs = Vec::new();
    if let Some(earlier) = &earlier
        && earlier.request().host() == request.host()
    {
        // Only for what the host is remembered to be.
        rules.for_exchange(&earlier.request(), &earlier.response());
        signs = rules.signs_in(&earlier.request(), &earlier.response());
        signs.retain(|sign| sign.is_lasting);
    }
    signs.extend(rules.signs_in(&request, &response));
    let settings = rules.for_exchange(&request, &response);

    let mut most_kept = config.limits.body;
    // Matchers never see a streamed body, and less of it is kept for another attempt.
    if size > 0
        && settings
            .plan(&RequestView {
                body: Content::Unread,
                ..request
            })
            .stream
    {
        request.body = Content::Opaque;
        most_kept = config.limits.body_memory;
    }
    let recalled = earlier
        .map(|earlier| recall(&earlier, &exchange))
        .unwrap_or_default();
    let decision = Decision::new(&settings, &recalled, &request, &response, size <= most_kept);
    let report = Report::new(&decision, &signs, &request, &response);
    if args.json {
        output::json(&report)
    } else {
        output::print(report)
    }
}

/// The call in `--after`. With only a path, it went to the same host as the `later` one.
fn earlier_call(args: &Args, later: &RequestHead, upstream: &Upstream) -> Result<Option<Exchange>> {
    let Some(line) = &args.after else {
        return Ok(None);
    };
    let (method, url) = (line.trim().split_once(' ')).ok_or_else(|| {
        Error::Usage("--after takes a method and a URL, as in 'POST /things'".into())
    })?;
    let flags = ["the first word of --after", "--after or --after-header"];
    let mut head = exchange::request(method, url.trim(), &args.after_header, flags)?;
    if let (None, Some(host)) = (origin(&head), origin(later)) {
        head.fields.set("host", host.authority.as_str());
    }
    let response = match &args.after_response {
        Some(path) => read(path)?,
        None => b"HTTP/1.1 200 OK".to_vec(),
    };
    let transcript = transcript::parse(&response)
        .map_err(|why| Error::Usage(format!("--after-response: {why}")))?;
    let data = args.after_data.clone().unwrap_or_default().into_bytes();
    Ok(Some(Exchange::new(head, data, transcript, upstream)))
}

/// What the proxy would remember of `earlier` a moment later.
fn recall(earlier: &Exchange, later: &Exchange) -> Recalled {
    let (digester, now) = (Digester(RandomState::new()), Instant::now());
    let mut memory = Memory::default();
    if earlier.response().status.is_success() {
        memory.note(
            &Change::of(&earlier.request(), &earlier.response(), &digester),
            now,
        );
    }
    memory.recall(
        Mentions::of(&later.request(), &later.response(), &digester),
        now,
    )
}

fn choose<'c>(
    config: &'c Config,
    name: Option<&str>,
    host: Option<&BaseUrl>,
) -> Result<&'c Arc<Upstream>> {
    let all = || config.upstreams.iter();
    let by_host = || {
        let host = host?;
        let has_url = |own: &&Arc<Upstream>| own.urls.iter().any(|url| url.same_origin(host));
        (all().find(|own| own.names_host(&host.host(), host.port())))
            .or_else(|| all().find(has_url))
            .or_else(|| all().find(|own| own.intercepts_all()))
    };
    let (found, problem) = match (name, &config.upstreams[..]) {
        (None, [only]) => return Ok(only),
        (None, _) => (by_host(), "there are several upstreams".to_owned()),
        (Some(name), _) => (
            all().find(|own| &*own.name == name),
            format!("unknown upstream `{name}`"),
        ),
    };
    found.ok_or_else(|| {
        let names = all()
            .map(|upstream| &*upstream.name)
            .collect::<Vec<_>>()
            .join(", ");
        Error::Usage(format!("{problem}; give --name with one of: {names}"))
    })
}

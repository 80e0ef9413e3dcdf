//! `abide explain`: the proxy's own decision, on a response from a file.

mod decision;
mod report;
pub mod transcript;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use http::{Method, Request};

use self::decision::Decision;
use self::report::Report;
use super::error::{Error, Result};
use super::options::Options;
use super::output;
use crate::body;
use crate::config::{Config, Purpose, Upstream};
use crate::message::RequestHead;
use crate::policy::event_stream;
use crate::policy::matcher::{Content, Opening, RequestView, ResponseView};

const MAX_INPUT: u64 = 64 << 20;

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
    /// Print JSON, with `action` and `rule`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub fn explain(args: Args, file: Option<PathBuf>) -> Result {
    let head = request(&args.method, &args.path, &args.headers)?;
    // Rules can be tried without a server.
    let (config, _) =
        args.options
            .load(file, Purpose::Private, Some("http://unused.invalid".into()))?;
    let upstream = choose(&config, args.name.as_deref())?;
    let transcript = transcript::parse(&read(&args.response)?).map_err(Error::Usage)?;

    let data = match &args.data_file {
        Some(path) => read(path)?,
        None => args.data.unwrap_or_default().into_bytes(),
    };
    let size = data.len() as u64;
    let sent = body::decode(
        &head.fields,
        data.into(),
        true,
        upstream.request_sample_size(),
    );
    let mut request = RequestView::new(&head, Content::Read(&sent));
    let mut most_kept = config.limits.body;
    // Matchers never see a streamed body, and less of it is kept for another attempt.
    if size > 0
        && upstream
            .plan(&RequestView::new(&head, Content::Unread))
            .stream
    {
        request.body = Content::Opaque;
        most_kept = config.limits.body_memory;
    }
    let sample = body::decode(
        &transcript.headers,
        transcript.body,
        true,
        upstream.inspect.max,
    );
    let is_event_stream = transcript.headers.is_event_stream();
    let first_event = event_stream::first_event(&sample.bytes).filter(|_| is_event_stream);
    let response = ResponseView {
        status: transcript.status,
        reason: &transcript.reason,
        headers: &transcript.headers,
        body: if is_event_stream {
            Content::Opaque
        } else {
            Content::Read(&sample)
        },
        opening: first_event
            .as_deref()
            .map_or(Opening::Plain, Opening::Event),
    };

    let terms = upstream.plan(&request).terms;
    let decision = Decision::new(
        &upstream.rules,
        terms,
        &request,
        &response,
        size <= most_kept,
    );
    let report = Report::new(&decision, &request, &response);
    if args.json {
        output::json(&report)
    } else {
        output::print(report)
    }
}

fn request(method: &str, path: &str, headers: &[String]) -> Result<RequestHead> {
    let method: Method = method
        .to_uppercase()
        .parse()
        .map_err(|_| Error::Usage("--method is not an HTTP method".into()))?;
    let target = if path.starts_with('/') || path.contains("://") {
        path.to_owned()
    } else {
        format!("/{path}")
    };
    let mut request = Request::builder().method(method).uri(target);
    for header in headers {
        let (name, value) = header
            .split_once(':')
            .ok_or_else(|| Error::Usage("--header takes `Name: value`".into()))?;
        request = request.header(name.trim(), value.trim());
    }
    match request.body(()) {
        Ok(request) => Ok(request.into_parts().0.into()),
        Err(error) => Err(Error::Usage(format!("--path or --header: {error}"))),
    }
}

fn choose<'c>(config: &'c Config, name: Option<&str>) -> Result<&'c Upstream> {
    let problem = match (name, &config.upstreams[..]) {
        (None, [only]) => return Ok(only),
        (None, _) => "there are several upstreams".to_owned(),
        (Some(name), all) => match all.iter().find(|upstream| &*upstream.name == name) {
            Some(upstream) => return Ok(upstream),
            None => format!("unknown upstream `{name}`"),
        },
    };
    let names = config.upstreams.iter().map(|upstream| &*upstream.name);
    let names = names.collect::<Vec<_>>().join(", ");
    Err(Error::Usage(format!(
        "{problem}; give --name with one of: {names}"
    )))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let result = match path.to_str() {
        Some("-") => io::stdin().take(MAX_INPUT).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(MAX_INPUT).read_to_end(&mut bytes)),
    };
    match result {
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::Usage(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

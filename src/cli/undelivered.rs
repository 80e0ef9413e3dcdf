//! `abide undelivered`.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use http::{HeaderName, HeaderValue};

use super::options::default_file;
use super::{Error, Options, Result, client, output};
use crate::body::{self, Quota, Upload};
use crate::config::{BaseUrl, Config, Purpose, load_data_dir};
use crate::destination::HostRules;
use crate::launch;
use crate::learn::MAX_BODY;
use crate::message::RequestHead;
use crate::policy::judge::{self, Finding};
use crate::policy::matcher::RequestView;
use crate::redact::{self, Credentials, MAX_REQUEST_BODY};
use crate::store::{self, Damage, Head, SavedWrite, Store, Survey, WriteSummary, endpoint_key};
use crate::telemetry::{body_start, credentials_sent, printable};
use crate::upstream::{Endpoint, Response};

#[derive(clap::Args)]
pub struct Args {
    /// Where the writes are [default: the configuration's data_dir]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the saved writes, oldest first
    #[command(after_help = "Example:\n  abide undelivered list --json")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a write's body
    #[command(after_help = "Example:\n  abide undelivered show ID > recovered.tfstate")]
    Show { id: String },
    /// Send a write once, and remove it if the upstream accepts it
    #[command(
        after_help = "Example:\n  abide undelivered resend ID --header \"Authorization: Bearer $TOKEN\""
    )]
    Resend(Resend),
    /// Delete a write
    #[command(after_help = "Example:\n  abide undelivered discard ID")]
    Discard { id: String },
}

#[derive(clap::Args)]
struct Resend {
    id: String,
    /// A header to send with it, since credentials are never saved
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The upstream's URL, if the abide that saved the write had it from this flag
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// Send it even if a later write has replaced it, the upstream's URL has changed, or a header is missing
    #[arg(long)]
    force: bool,
}

pub async fn undelivered(Args { data_dir, action }: Args, file: Option<PathBuf>) -> Result {
    let file = file.or_else(default_file);
    let store = Store::new(
        &data_dir.map_or_else(|| load_data_dir(file.as_deref()), Ok)?,
        None,
    );
    match action {
        Action::List { json } => list(&store, json),
        Action::Show { id } => show(&store, &id),
        Action::Resend(args) => {
            let mut options = Options::default();
            options.flags.upstream.clone_from(&args.upstream);
            let (config, _) = options.load(file, Purpose::Private, None)?;
            resend(&store, &config, &args).await
        }
        Action::Discard { id } => {
            lock(&store, &id)?.remove()?;
            output::print(format_args!("discarded {id}"))
        }
    }
}

fn list(store: &Store, json: bool) -> Result {
    let mut writes = Survey::once(store)?;
    writes.reverse();
    for write in &writes {
        if let Some(problem) = &write.problem {
            output::note(printable(&format!("warning: {}: {problem}", write.id)));
        }
    }
    if json {
        return output::json(&writes);
    }
    if writes.is_empty() {
        return output::print("no saved writes");
    }
    let row = |write: WriteSummary| {
        let path = write.path.map(|path| path.to_string());
        let known = [write.saved_at, write.upstream, write.method, path]
            .map(|field| field.unwrap_or_else(|| "?".into()));
        [write.id, write.state.into()]
            .into_iter()
            .chain(known)
            .chain([write.bytes.to_string()])
            .collect()
    };
    let heading = [
        "ID", "STATE", "SAVED", "UPSTREAM", "METHOD", "PATH", "BYTES",
    ]
    .map(String::from)
    .to_vec();
    output::table(
        &[heading]
            .into_iter()
            .chain(writes.into_iter().map(row))
            .collect::<Vec<_>>(),
    )
}

fn show(store: &Store, id: &str) -> Result {
    let (_, body) = store::read(store.open(id).map_err(|error| unavailable(id, error))?)
        .map_err(|damage| damaged(id, &damage))?;
    let mut stdout = io::stdout().lock();
    if !stdout.is_terminal() {
        return output::written(body.write_to(&mut stdout).and_then(|()| stdout.flush()));
    }
    let mut bytes = Vec::new();
    body.write_to(&mut bytes)?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .try_for_each(|line| output::print(printable(line)))
}

async fn resend(store: &Store, config: &Config, args: &Resend) -> Result {
    let (id, force) = (&*args.id, args.force);
    let write = lock(store, id)?;
    let (head, body) = write.read().map_err(|damage| damaged(id, &damage))?;
    let mut request = head
        .request()
        .map_err(|_| damaged(id, &Damage::Torn("its request is invalid")))?;
    set_headers(&mut request, &args.headers)?;
    // The upstream refuses a write that lacks its credential. It may accept one that lacks anything else, and do
    // something else with it.
    let is_needed = |name: &&String| !redact::is_credential(name) && !request.fields.contains(name);
    if let Some(name) = head
        .omitted_headers
        .iter()
        .find(is_needed)
        .filter(|_| !force)
    {
        return Err(Error::Failed(format!(
            "the header `{name}` was not saved, since it looked like a secret; give it with --header, or --force sends \
             the write without it"
        )));
    }
    if !force && store.is_replaced(id, &head)? {
        return Err(Error::Failed(format!(
            "a later write to {} has replaced this one; --force sends it anyway",
            head.shown_path()
        )));
    }
    let (rules, urls) = destination(config, &head, force)?;
    let upstream = rules.current();
    let mut credentials = credentials_sent(&upstream, &urls[0], &request);
    credentials.add_body(&body_start(&request, &body, MAX_REQUEST_BODY).bytes);
    let upload = Upload::from_spool(body);
    let prefix = upload.prefix(&request.fields, upstream.request_sample_size());
    let sample = body::search([Some(prefix)], |[sample]| sample).await;
    let view = RequestView::new(&request, sample.as_ref().into());
    let timeouts = &upstream.plan(&view).timeouts;
    // `run` may have saved the write, and would have reached the upstream with these.
    launch::trust_what_tools_trust();

    let mut last = String::new();
    for url in urls {
        let answer = client::send(
            &Endpoint::new(url.clone(), upstream.transport.clone(), None),
            &request,
            &upload,
            timeouts,
        )
        .await;
        last = match answer {
            Ok(mut answer) => {
                let answered = format!("{url} answered {}", answer.head.status);
                if let Some(why) = refusal(config, &rules, &view, &mut answer, credentials).await {
                    return Err(Error::Failed(format!(
                        "the write is still saved: {answered}{why}"
                    )));
                }
                write.supersede_earlier(&head)?;
                write.remove()?;
                return output::print(format_args!("delivered {id}: {answered}"));
            }
            Err(failure) if failure.may_have_run() => {
                return Err(Error::Failed(format!(
                    "the write is still saved, and may have run: {url}: {failure}"
                )));
            }
            Err(failure) => format!("{url}: {failure}"),
        };
    }
    Err(Error::Failed(format!("the write is still saved: {last}")))
}

fn set_headers(request: &mut RequestHead, headers: &[String]) -> Result {
    let invalid = || Error::Usage("--header takes `Name: value`".into());
    for header in headers {
        let (name, value) = header.split_once(':').ok_or_else(invalid)?;
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value.trim()).map_err(|_| invalid())?;
        request.fields.set(name.as_str(), value);
    }
    Ok(())
}

/// What to tell of an answer that does not accept the write. It is judged as the proxy would judge it.
async fn refusal(
    config: &Config,
    rules: &HostRules,
    request: &RequestView<'_>,
    answer: &mut Response,
    mut credentials: Credentials,
) -> Option<String> {
    let (quota, inspect) = (Quota::new(config.limits), rules.current().inspect);
    let prefix = answer
        .body
        .inspect(&answer.head.fields, &quota, inspect)
        .await;
    let sample = body::search([prefix], |[sample]| sample).await;
    let success = answer.is_success(&quota, inspect).await;
    let response = answer.view(sample.as_ref().into());
    let settings = rules.for_exchange(request, &response);
    let finding = judge::find(&settings.rules, request, true, &response);
    let hint = match (finding, answer.head.status.as_u16()) {
        (Ok(Finding::Transient { rule, .. }), _) => format!(" (an error, by rule `{}`)", rule.name),
        _ if success => return None,
        (_, 200..300) => " (but not with `grpc-status: 0`)".into(),
        (_, 401 | 403) => " (give the credentials with --header)".into(),
        _ => String::new(),
    };
    let said = sample.map(|sample| {
        let start = &sample.bytes[..sample.bytes.len().min(MAX_BODY)];
        credentials.add_handed_out(start);
        let said = credentials.blank_text(String::from_utf8_lossy(start).trim());
        said.chars().take(300).collect::<String>()
    });
    Some(format!("{hint}: {}", said.unwrap_or_default()))
}

/// The same name in another project's file must not be taken for the same server.
fn destination(config: &Config, head: &Head, force: bool) -> Result<(HostRules, Vec<BaseUrl>)> {
    let missing = || {
        Error::Failed(format!(
            "the write is for upstream `{}`, which this configuration does not have",
            head.upstream
        ))
    };
    let upstream = config
        .upstreams
        .iter()
        .find(|upstream| *upstream.name == head.upstream)
        .ok_or_else(missing)?;
    let hosts = head
        .endpoints
        .iter()
        .filter_map(|key| BaseUrl::parse(key).ok())
        .filter(|url| upstream.intercepts(url));
    let urls: Vec<BaseUrl> = upstream.urls.iter().cloned().chain(hosts).collect();
    if urls.is_empty()
        || !(force
            || urls
                .iter()
                .any(|url| head.endpoints.contains(&endpoint_key(url))))
    {
        let name = &head.upstream;
        let was = head.endpoints.join(", ");
        return Err(Error::Failed(format!(
            "the write was for {was}, and upstream `{name}` now points elsewhere; name the old URL with --upstream, or --force \
             sends the write to the new one"
        )));
    }
    let host = urls.first().filter(|_| upstream.urls.is_empty());
    Ok((HostRules::new(upstream, host), urls))
}

fn lock(store: &Store, id: &str) -> Result<SavedWrite> {
    store.lock(id).map_err(|error| unavailable(id, error))
}

fn unavailable(id: &str, error: io::Error) -> Error {
    Error::Failed(match error.kind() {
        ErrorKind::NotFound => {
            format!("there is no saved write {id}; see `abide undelivered list`")
        }
        ErrorKind::WouldBlock => format!("a running abide is still delivering {id}"),
        _ => format!("cannot open {id}: {error}"),
    })
}

fn damaged(id: &str, damage: &Damage) -> Error {
    Error::Failed(format!("{id} cannot be used: {damage}"))
}

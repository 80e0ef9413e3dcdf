//! One request, from its head to the head of its response.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::lanes::Place;
use super::story::Story;
use super::{Client, Departed, Problem, Reply, Service, Target, headers, rewrite, tunnel};
use crate::body::{SpoolError, Upload, UploadError};
use crate::config::Plan;
use crate::policy::matcher::{Content, RequestView, Sample};
use crate::policy::reason::Reason;
use crate::saved::Held;
use crate::upstream::{Answer, Endpoint};

pub struct Exchange<'a> {
    pub target: &'a Target,
    pub service: &'a Service,
    pub client: &'a Arc<Client>,
    pub head: Parts,
    pub upload: Upload,
    /// The start of the request body, if a matcher wants it.
    pub sample: Option<Box<Sample>>,
    pub plan: Plan<'a>,
    pub story: Story<'a>,
    /// Its place behind the saved writes to its path.
    pub place: Option<Box<Place>>,
    /// Its own file, if it is a saved write.
    pub saved: Option<Box<Held>>,
    /// Whether any attempt may have run and not been answered.
    pub in_doubt: bool,
    upgrade: Option<OnUpgrade>,
}

/// An upstream's response, and who gave it.
pub struct Answered {
    pub answer: Box<Answer>,
    pub endpoint: Arc<Endpoint>,
}

/// What the client is to be told.
pub struct Ending {
    pub result: Result<Answered, Problem>,
    pub gave_up: Option<Reason>,
    /// For the log, where a response is passed on although abide gave up.
    pub cause: Option<String>,
}

impl Ending {
    pub fn new(result: Result<Answered, Problem>, gave_up: Option<Reason>) -> Self {
        Self {
            result,
            gave_up,
            cause: None,
        }
    }
}

impl From<UploadError> for Ending {
    fn from(error: UploadError) -> Self {
        let gave_up = matches!(error, UploadError::NoRoom(_)).then_some(Reason::Overloaded);
        Self::new(Err(error.into()), gave_up)
    }
}

impl<'a> Exchange<'a> {
    pub fn new(
        target: &'a Target,
        client: &'a Arc<Client>,
        mut head: Parts,
        place: Option<Box<Place>>,
    ) -> Self {
        headers::normalize(&mut head);
        let service = &*target.service;
        Self {
            target,
            service,
            client,
            upgrade: head
                .extensions
                .remove::<OnUpgrade>()
                .filter(|_| headers::wants_upgrade(&head)),
            plan: service
                .config
                .plan(&RequestView::new(&head, Content::Unread)),
            head,
            upload: Upload::default(),
            sample: None,
            story: Story::new(service),
            place,
            saved: None,
            in_doubt: false,
        }
    }

    pub fn view(&self) -> RequestView<'_> {
        RequestView::new(&self.head, self.sample.as_deref().into())
    }

    pub fn is_upgrade(&self) -> bool {
        self.upgrade.is_some()
    }

    pub fn deadline(&self) -> Instant {
        self.story.started + self.plan.terms.deadline
    }

    /// Takes the request body in, and settles the routes that depend on it.
    pub async fn receive(&mut self, body: Incoming) -> Result<(), Ending> {
        let (config, quota) = (&*self.service.config, &self.service.shared.quota);
        let reads_body = config.reads_request_body(&RequestView::new(&self.head, Content::Unread));
        let most = if reads_body {
            config.request_sample_size()
        } else {
            0
        };
        if !http_body::Body::is_end_stream(&body) {
            if self.plan.stream {
                self.upload = Upload::stream(body, quota);
                return Ok(());
            }
            let buffered = tokio::select! {
                biased;
                upload = Upload::buffer(body, quota, most) => upload,
                () = self.service.shared.expired.cancelled() => {
                    return Err(Ending::new(Err(Problem::shutting_down()), Some(Reason::Shutdown)));
                }
            };
            self.upload = buffered?;
            self.client.set_body_read(self.upload.is_whole());
            self.story.started = Instant::now();
        }
        if reads_body {
            let sample = self.upload.sample(&self.head.headers, most).await;
            self.sample =
                Some(Box::new(sample.map_err(|error| {
                    UploadError::from(SpoolError::from(error))
                })?));
            self.plan = config.plan(&self.view());
        }
        Ok(())
    }

    pub async fn run(&mut self) -> Result<Ending, Departed> {
        let ending = self.deliver().await?;
        self.follow_up(ending).await
    }

    /// Apart from `run`, so that a held request's future has no room set aside for its ending.
    async fn follow_up(&mut self, ending: Ending) -> Result<Ending, Departed> {
        if self.may_replace_saved(&ending) {
            Box::pin(self.replace_saved()).await;
        }
        self.confirm(ending).await
    }

    pub fn respond(&mut self, ending: Ending) -> Reply {
        let Ending {
            result,
            gave_up,
            mut cause,
        } = ending;
        if self.upload.has_streamed_to_its_end() {
            self.client.set_body_read(true);
        }
        let mut reply = match result {
            Ok(answered) => self.relay(answered),
            Err(problem) => {
                cause = Some(problem.message.clone());
                problem.into_reply()
            }
        };
        if self.story.has_waited() || gave_up.is_some() {
            let headers = reply.headers_mut();
            headers.insert("abide-attempts", self.story.attempts.into());
            headers.insert(
                "abide-waited-ms",
                (self.story.waited().as_millis() as u64).into(),
            );
            gave_up.map(|reason| {
                headers.insert("abide-gave-up", HeaderValue::from_static(reason.as_str()))
            });
        }
        // An upload that breaks off is a client that left, though the answer is there in case it did not.
        let left = cause.is_some() && reply.status() == StatusCode::BAD_REQUEST;
        self.story.end(
            &self.head,
            (!left).then_some(reply.status()),
            gave_up,
            cause.as_deref(),
        );
        reply
    }

    fn relay(&mut self, Answered { answer, endpoint }: Answered) -> Reply {
        let Answer { mut head, body } = *answer;
        let names = &self.service.config.rewrite_urls;
        if self.target.host.is_none() && head.headers.keys().any(|name| names.contains(name)) {
            let own = rewrite::own_urls(&self.service.config.urls, &endpoint, &self.head.headers);
            rewrite::urls(&mut head.headers, names, &own, &self.listener());
        }
        if let Some((client, upstream)) = self
            .upgrade
            .take()
            .and_then(|client| Some((client, head.extensions.remove::<OnUpgrade>()?)))
        {
            let upstream = async { upstream.await.ok().map(TokioIo::new) };
            tunnel::spawn(
                &self.service.shared,
                client,
                Some(self.client.clone()),
                upstream,
                self.plan.timeouts.idle,
            );
        }
        headers::relay(&mut head, self.head.version);
        Response::from_parts(head, body.into_relay())
    }

    /// The origin by which the client knows abide.
    fn listener(&self) -> String {
        let host = self
            .head
            .headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok())
            .filter(|host| !host.is_empty());
        let host = host
            .map(str::to_owned)
            .or_else(|| Some(self.client.stream.local_addr().ok()?.to_string()));
        format!(
            "{}://{}",
            if self.client.tls { "https" } else { "http" },
            host.unwrap_or_default()
        )
    }
}

/// A story that has not ended by now is that of a client that left.
impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        self.story.end(&self.head, None, None, None);
    }
}

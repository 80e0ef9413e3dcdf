//! `outlive_client`: the write is on disk before it is first sent, and is finished whether or not anyone waits.

use std::io;
use std::path::Path;
use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tracing::{error, warn};

use super::exchange::{Ending, Exchange};
use super::{Client, Departed, Problem, Reply, Target, headers};
use crate::body::{Quota, Resource, Spool, descriptors};
use crate::policy::reason::Reason;
use crate::saved::{self, Head, Held, Listing, Store};
use crate::telemetry::journal::short_path;
use crate::telemetry::log;

const MAX_REMEMBERED: usize = 1_000;

/// The store, its share of `limits.total_disk`, and what this process has left in it.
pub struct SavedWrites {
    pub store: Store,
    quota: Arc<Quota>,
    /// Held while the folder is measured and written to, so that two writes cannot both take the last room.
    saving: Mutex<()>,
    left: Mutex<Vec<String>>,
}

impl SavedWrites {
    pub fn new(data_dir: &Path, quota: Arc<Quota>) -> Self {
        Self {
            store: Store::new(data_dir),
            quota,
            saving: Mutex::default(),
            left: Mutex::default(),
        }
    }

    /// Lists the folder, which other processes change too, and brings the quota up to date. Blocks.
    pub fn survey(&self) -> io::Result<Vec<Listing>> {
        let listings = self.store.list()?;
        self.quota
            .set_saved_bytes(listings.iter().map(|listing| listing.size).sum());
        Ok(listings)
    }

    /// The ids of the writes that this process could not deliver.
    pub fn left(&self) -> Vec<String> {
        self.left.lock().clone()
    }

    fn save(&self, id: &str, head: &Head, body: &Spool) -> io::Result<Held> {
        let _alone = self.saving.lock();
        self.survey()?;
        let mut room = self.quota.claim(Resource::Disk);
        if !room.grow(body.len()) {
            return Err(io::Error::other("limits.total_disk is used up"));
        }
        let held = self.store.save(id, head, body)?;
        _ = self.survey();
        Ok(held)
    }
}

/// Runs the request in a task of its own. The future only waits for its answer.
pub fn detach(
    target: Target,
    request: Request<Incoming>,
    client: Arc<Client>,
) -> impl Future<Output = Result<Reply, Departed>> + Send {
    // Both are taken now, so that writes land in the order in which they began.
    let path = request.uri().path();
    let (id, place) = (
        saved::new_id(path),
        target.service.lanes.write(target.lane(path)),
    );
    let (mut sender, receiver) = oneshot::channel();
    let (uploading, uploaded) = oneshot::channel::<()>();
    let (shared, watched) = (target.service.shared.clone(), client.clone());
    shared.deliveries.spawn(async move {
        let (head, body) = request.into_parts();
        let mut exchange = Exchange::new(&target, &client, head, Some(place));
        let received = exchange.receive(body).await;
        drop(uploading);
        let ending = match received {
            Err(ending) => {
                let (upstream, path) = (&*target.service.config.name, short_path(exchange.head.uri.path()));
                warn!(target: log::REQUEST, upstream, path, "a write did not arrive whole, so it was neither saved nor sent");
                Ok(ending)
            }
            Ok(()) if exchange.plan.outlive_client => exchange.save_and_run(id, &sender).await,
            // The route turned on the body, and the body said no.
            Ok(()) => {
                exchange.place.iter_mut().for_each(|place| place.demote());
                exchange.place.take_if(|place| place.may_go());
                tokio::select! {
                    ending = exchange.run() => ending,
                    () = sender.closed() => Err(Departed),
                }
            }
        };
        if let Ok(ending) = ending {
            _ = sender.send(exchange.respond(ending));
        }
    });
    async move {
        // Giving the connection up would cut off an upload that is all there, but not read yet.
        _ = uploaded.await;
        tokio::select! {
            reply = receiver => reply.map_err(|_| Departed),
            departed = watched.departed() => Err(departed),
        }
    }
}

impl Exchange<'_> {
    async fn save_and_run(
        &mut self,
        id: String,
        listener: &oneshot::Sender<Reply>,
    ) -> Result<Ending, Departed> {
        if !self.upload.is_whole() {
            let message =
                "the write is larger than limits.body, so it cannot be saved; nothing was sent";
            let problem = Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "proxy_internal_response",
                message,
            );
            return Ok(Ending::new(Err(problem), Some(Reason::BodyTooLarge)));
        }
        let (writes, body) = (
            self.service.shared.saved.clone(),
            self.upload.spool().cloned().unwrap_or_default(),
        );
        let head = Arc::new(Head::new(
            &self.service.config.name,
            self.target.urls(),
            &headers::forward(&self.head, &self.upload),
            body.len(),
        ));
        let saving = {
            let (writes, head) = (writes.clone(), head.clone());
            blocking(move || {
                let descriptors = if body.has_file() {
                    None
                } else {
                    descriptors::for_files()?
                };
                Ok((descriptors, writes.save(&id, &head, &body)?))
            })
        };
        let (_descriptors, held) = match saving.await {
            Ok(saved) => saved,
            Err(error) => {
                let message =
                    format!("cannot save the write in data_dir: {error}; nothing was sent");
                return Ok(Ending::new(
                    Err(Problem::unavailable("proxy_internal_error", message)),
                    Some(Reason::Overloaded),
                ));
            }
        };
        self.saved = Some(Box::new(held));

        let mut ending = self.deliver().await?;
        let status = ending
            .result
            .as_ref()
            .ok()
            .map(|answered| answered.answer.head.status);
        let accepted = match (&mut ending.result, ending.gave_up) {
            (Ok(answered), None) => {
                answered
                    .answer
                    .is_success(&self.service.shared.quota, self.service.config.inspect)
                    .await
            }
            _ => false,
        };
        // An answer that races the end of the process cannot be counted on to arrive.
        let told = !listener.is_closed() && ending.gave_up != Some(Reason::Shutdown);
        let may_have_landed = accepted
            || self.in_doubt
            || status.is_some_and(|status| status.is_redirection() || status.is_server_error());
        let Some(held) = self.saved.take() else {
            return Ok(ending);
        };
        let id = held.id.clone();
        let settle = {
            let writes = writes.clone();
            move || {
                // If the mark cannot be made, this file stays: a later saved write protects as well.
                if may_have_landed {
                    held.supersede_earlier(&head)?;
                }
                if accepted || told {
                    held.remove()?;
                }
                writes.survey().map(drop)
            }
        };
        if let Err(error) = blocking(settle).await {
            error!(target: log::REQUEST, id, %error, "cannot update a saved write");
        }
        if !accepted && !told {
            let (upstream, path) = (&*self.service.config.name, short_path(self.head.uri.path()));
            warn!(target: log::REQUEST, upstream, path, id, "a write was not delivered; it is saved for `abide undelivered`");
            let mut left = writes.left.lock();
            if left.len() < MAX_REMEMBERED {
                left.push(id);
            }
        }
        self.confirm(ending).await
    }

    /// Whether this request, though not saved itself, has changed a resource that a saved write may be meant for.
    pub(super) fn may_replace_saved(&self, ending: &Ending) -> bool {
        matches!(
            self.head.method,
            Method::PUT | Method::PATCH | Method::DELETE
        ) && self
            .service
            .config
            .routes
            .iter()
            .any(|route| route.written.outlive_client == Some(true))
            && ending
                .result
                .as_ref()
                .is_ok_and(|answered| answered.answer.head.status.is_success())
    }

    pub(super) async fn replace_saved(&self) {
        let writes = self.service.shared.saved.clone();
        let head = Head::new(&self.service.config.name, self.target.urls(), &self.head, 0);
        if let Err(error) = blocking(move || writes.store.supersede_undelivered(&head)).await {
            error!(target: log::REQUEST, %error, "cannot mark the saved writes that a request has replaced");
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

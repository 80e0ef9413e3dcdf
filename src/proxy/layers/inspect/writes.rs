//! Shows `policy::context` each exchange that succeeds, without holding any of it up.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::BodyExt;

use crate::body::{self, Payload};
use crate::message::{Fields, ResponseHead};
use crate::policy::context;
use crate::policy::matcher::{Content, ResponseView, Sample};
use crate::proxy::request::{Call, Request};
use crate::upstream::Response;

/// How much of a write's body, and of its response's, is searched for names.
const MAX_SENT_BYTES: u64 = 4 << 10;
const MAX_RECEIVED_BYTES: usize = 16 << 10;

pub(super) fn note_read(call: &Call, head: &ResponseHead) {
    let response = ResponseView::new(head, Content::Unread);
    call.target
        .shared
        .writes
        .note(&call.view(Content::Unread), &response);
}

/// Whether this is a POST that plainly names nothing, as a batch of metrics in protobuf does. Such POSTs can come by the
/// thousand, so they are not searched.
pub(super) fn is_opaque_post(request: &Request, response: &Response) -> bool {
    let head = &request.call.head;
    let is_opaque = |fields: &Fields, body: Option<&Bytes>| {
        !fields.contains("content-encoding") && body.is_some_and(|body| !context::has_fields(body))
    };
    let sent = request.upload.spool().and_then(|spool| spool.in_memory());
    head.method == Method::POST
        && head.uri.query().is_none()
        && response.head.status == StatusCode::OK
        && !response.head.fields.contains("location")
        && is_opaque(&head.fields, sent)
        && is_opaque(&response.head.fields, response.body.as_whole())
}

pub(super) async fn note_write(request: &Request, response: &mut Response) {
    let fields = &request.call.head.fields;
    let sent =
        context::wants_request_body(fields).then(|| request.upload.prefix(fields, MAX_SENT_BYTES));
    let mut write = Write {
        call: request.call.clone(),
        sent: body::search([sent], |[sample]| sample).await,
        head: response.head.clone(),
        received: Vec::new(),
    };
    if response.body.is_complete() {
        write.received = response.body.copy_start(MAX_RECEIVED_BYTES).0;
    } else if !write.head.fields.is_event_stream() && !write.head.fields.is_grpc() {
        // The body is copied as it passes. `Payload` drops this closure at the body's end, before the client has it.
        let mut unnoted = Some(write);
        let body = std::mem::take(&mut response.body).inspect_frame(move |frame| {
            if let Some((write, data)) = unnoted.as_mut().zip(frame.data_ref()) {
                let room = MAX_RECEIVED_BYTES - write.received.len();
                write.received.extend(&data[..data.len().min(room)]);
            }
            unnoted.take_if(|write| write.received.len() == MAX_RECEIVED_BYTES);
        });
        response.body = Payload::live(body);
    }
}

/// A write that has succeeded. It is noted when dropped, with as much of its response as has passed by then.
struct Write {
    call: Arc<Call>,
    sent: Option<Sample>,
    head: ResponseHead,
    received: Vec<u8>,
}

impl Drop for Write {
    fn drop(&mut self) {
        let raw = Bytes::from(std::mem::take(&mut self.received));
        let received = body::decode(&self.head.fields, raw, false, MAX_RECEIVED_BYTES as u64);
        self.call.target.shared.writes.note(
            &self.call.view(self.sent.as_ref().into()),
            &ResponseView::new(&self.head, Content::Read(&received)),
        );
    }
}

//! A destination's `WriteOrder`, and a guard for each write in it.

use parking_lot::Mutex;

use crate::message::RequestHead;
use crate::policy::write_order::{self, WriteId, WriteOrder};

#[derive(Default)]
pub struct Writes(Mutex<WriteOrder>);

/// A write that is under way, until this is dropped.
pub struct OpenWrite<'w> {
    writes: &'w Writes,
    pub id: WriteId,
}

impl Writes {
    /// `None` for a request that replaces no resource.
    #[inline]
    pub fn begin(&self, head: &RequestHead) -> Option<OpenWrite<'_>> {
        write_order::replaces_resource(&head.method).then(|| {
            let resource = write_order::resource(head);
            let id = self.0.lock().begin(resource);
            OpenWrite { writes: self, id }
        })
    }

    /// A POST is being sent for the first time.
    pub fn post(&self, head: &RequestHead) {
        let mut order = self.0.lock();
        if !order.is_empty() {
            order.post(write_order::resource(head));
        }
    }

    pub fn may_send(&self, write: WriteId, is_resend: bool) -> bool {
        self.0.lock().may_send(write, is_resend)
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        self.writes.0.lock().end(self.id);
    }
}

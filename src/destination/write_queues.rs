//! Keeps the requests to one path in order, for as long as a saved write to it is being delivered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct WriteQueues {
    /// While it is zero, a request pays one atomic load for all this.
    writes: AtomicUsize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    serial: u64,
    queues: HashMap<String, VecDeque<Entry>>,
}

struct Entry {
    serial: u64,
    is_write: bool,
    /// Cancelled when the entry may go: a write once it is first, any other once no write is before it.
    turn: CancellationToken,
}

/// A place in a queue, given up on drop.
pub struct QueueSlot {
    queues: Arc<WriteQueues>,
    key: String,
    serial: u64,
    turn: CancellationToken,
}

impl WriteQueues {
    /// A place for a saved write, behind everything that is in its queue.
    pub fn write(self: &Arc<Self>, key: String) -> QueueSlot {
        self.writes.fetch_add(1, Relaxed);
        self.join(&mut self.table.lock(), key, true)
    }

    /// A place behind the writes in this queue, if there are any.
    #[inline]
    pub fn follow(self: &Arc<Self>, key: impl FnOnce() -> String) -> Option<QueueSlot> {
        if self.writes.load(Relaxed) == 0 {
            return None;
        }
        let key = key();
        let mut table = self.table.lock();
        let has_write = table.queues.get(&key)?.iter().any(|entry| entry.is_write);
        has_write.then(|| self.join(&mut table, key, false))
    }

    fn join(self: &Arc<Self>, table: &mut Table, key: String, is_write: bool) -> QueueSlot {
        table.serial += 1;
        let serial = table.serial;
        let turn = CancellationToken::new();
        let queue = table.queues.entry(key.clone()).or_default();
        if queue.is_empty() {
            turn.cancel();
        }
        queue.push_back(Entry {
            serial,
            is_write,
            turn: turn.clone(),
        });
        QueueSlot {
            queues: self.clone(),
            key,
            serial,
            turn,
        }
    }
}

impl QueueSlot {
    pub fn may_go(&self) -> bool {
        self.turn.is_cancelled()
    }

    /// Resolves once it may go.
    pub async fn turn(&self) {
        self.turn.cancelled().await;
    }

    /// The request has turned out not to be a saved write. It keeps its place only if it is behind one.
    pub fn demote(&self) {
        self.change(|queue, index| queue[index].is_write = false);
        if self.may_go() {
            self.leave();
        }
    }

    /// Gives the place up before the slot is dropped.
    pub fn leave(&self) {
        self.change(|queue, index| _ = queue.remove(index));
    }

    /// `change` is given the queue and this slot's index. It must remove the slot, or mark it as no longer a write.
    fn change(&self, change: impl FnOnce(&mut VecDeque<Entry>, usize)) {
        let mut table = self.queues.table.lock();
        let Some(queue) = table.queues.get_mut(&self.key) else {
            return;
        };
        let Ok(index) = queue.binary_search_by_key(&self.serial, |entry| entry.serial) else {
            return;
        };
        if queue[index].is_write {
            self.queues.writes.fetch_sub(1, Relaxed);
        }
        change(queue, index);
        let before_first_write = queue.iter().take_while(|entry| !entry.is_write).count();
        for entry in queue.iter().take(before_first_write.max(1)) {
            entry.turn.cancel();
        }
        if queue.is_empty() {
            table.queues.remove(&self.key);
        }
    }
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        self.leave();
    }
}

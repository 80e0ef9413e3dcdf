//! Keeps the requests to one path in order, for as long as a saved write to it is undelivered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Lanes {
    /// While it is zero, a request pays one atomic load for all this.
    writes: AtomicUsize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    serial: u64,
    lanes: HashMap<String, VecDeque<Entry>>,
}

struct Entry {
    serial: u64,
    write: bool,
    /// Dropped when the entry may go: a write once it is first, any other once no write is before it.
    behind: Option<oneshot::Sender<()>>,
}

/// A place in a lane, given up on drop.
pub struct Place {
    lanes: Arc<Lanes>,
    key: String,
    serial: u64,
    front: oneshot::Receiver<()>,
}

impl Lanes {
    pub fn write(self: &Arc<Self>, key: String) -> Box<Place> {
        self.writes.fetch_add(1, Relaxed);
        self.join(&mut self.table.lock(), key, true)
    }

    /// A place behind the writes to this path, if there are any.
    pub fn follow(self: &Arc<Self>, key: impl FnOnce() -> String) -> Option<Box<Place>> {
        if self.writes.load(Relaxed) == 0 {
            return None;
        }
        let (key, mut table) = (key(), self.table.lock());
        table
            .lanes
            .get(&key)?
            .iter()
            .any(|entry| entry.write)
            .then(|| self.join(&mut table, key, false))
    }

    fn join(self: &Arc<Self>, table: &mut Table, key: String, write: bool) -> Box<Place> {
        table.serial += 1;
        let (sender, front) = oneshot::channel();
        let lane = table.lanes.entry(key.clone()).or_default();
        lane.push_back(Entry {
            serial: table.serial,
            write,
            behind: (!lane.is_empty()).then_some(sender),
        });
        Box::new(Place {
            lanes: self.clone(),
            key,
            serial: table.serial,
            front,
        })
    }
}

impl Place {
    pub fn may_go(&mut self) -> bool {
        self.front.try_recv() != Err(oneshot::error::TryRecvError::Empty)
    }

    /// Only for a place that may not go yet.
    pub async fn turn(&mut self) {
        _ = (&mut self.front).await;
    }

    /// The request has turned out not to be a saved write.
    pub fn demote(&mut self) {
        self.change(|_, _| {});
    }

    fn change(&self, change: impl FnOnce(&mut VecDeque<Entry>, usize)) {
        let mut table = self.lanes.table.lock();
        let Some(lane) = table.lanes.get_mut(&self.key) else {
            return;
        };
        let Ok(index) = lane.binary_search_by_key(&self.serial, |entry| entry.serial) else {
            return;
        };
        self.lanes
            .writes
            .fetch_sub(std::mem::take(&mut lane[index].write).into(), Relaxed);
        change(lane, index);
        let free = lane
            .iter()
            .position(|entry| entry.write)
            .unwrap_or(lane.len());
        lane.iter_mut()
            .take(free.max(1))
            .for_each(|entry| entry.behind = None);
        if lane.is_empty() {
            table.lanes.remove(&self.key);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.change(|lane, index| drop(lane.remove(index)));
    }
}

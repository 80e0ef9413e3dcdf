//! A destination's `Patience`, behind a flag that spares healthy requests its lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::policy::patience::Patience;

pub struct SharedPatience {
    machine: Mutex<Patience>,
    is_full: AtomicBool,
}

impl SharedPatience {
    pub(super) fn new(machine: Patience) -> Self {
        Self {
            is_full: machine.is_full().into(),
            machine: Mutex::new(machine),
        }
    }

    /// Asks or tells the machine, unless every request has its whole deadline, which is nearly always so.
    #[inline]
    pub fn if_limited<T>(&self, step: impl FnOnce(&mut Patience) -> T) -> Option<T> {
        (!self.is_full.load(Relaxed)).then(|| self.update(step))
    }

    pub fn update<T>(&self, step: impl FnOnce(&mut Patience) -> T) -> T {
        let mut machine = self.machine.lock();
        let result = step(&mut machine);
        self.is_full.store(machine.is_full(), Relaxed);
        result
    }

    /// The host has shown that it exists and is up.
    pub fn note_answer(&self) {
        self.if_limited(Patience::note_answer);
    }
}

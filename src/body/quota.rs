//! The `limits` that all requests share, and how much of each is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::config::Limits;

#[derive(Debug, Clone, Copy)]
pub enum Resource {
    Memory,
    Disk,
    /// Places for waiting requests.
    Waiting,
}

#[derive(Debug)]
pub struct Quota {
    limits: ArcSwap<Limits>,
    used: [AtomicU64; 3],
    /// Saved writes use the disk too, but outlast any claim and any process.
    saved_bytes: AtomicU64,
}

impl Quota {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits: ArcSwap::from_pointee(limits),
            used: Default::default(),
            saved_bytes: AtomicU64::new(0),
        })
    }

    pub fn limits(&self) -> Limits {
        **self.limits.load()
    }

    pub fn set_limits(&self, limits: Limits) {
        self.limits.store(Arc::new(limits));
    }

    pub fn set_saved_bytes(&self, bytes: u64) {
        self.saved_bytes.store(bytes, Relaxed);
    }

    pub fn used(&self, resource: Resource) -> u64 {
        self.used[resource as usize].load(Relaxed)
    }

    /// An empty claim, to be grown.
    pub fn claim(self: &Arc<Self>, resource: Resource) -> Claim {
        Claim {
            quota: self.clone(),
            resource,
            amount: 0,
        }
    }
}

/// A share of one limit, returned on drop.
#[derive(Debug)]
pub struct Claim {
    quota: Arc<Quota>,
    resource: Resource,
    amount: u64,
}

impl Claim {
    /// Takes `more` if the limit allows it.
    #[must_use]
    pub fn grow(&mut self, more: u64) -> bool {
        let limits = self.quota.limits();
        let limit = match self.resource {
            Resource::Memory => limits.total_memory,
            Resource::Disk => limits
                .total_disk
                .saturating_sub(self.quota.saved_bytes.load(Relaxed)),
            Resource::Waiting => limits.waiting as u64,
        };
        let within = |used: u64| used.checked_add(more).filter(|total| *total <= limit);
        let granted = self.quota.used[self.resource as usize]
            .fetch_update(Relaxed, Relaxed, within)
            .is_ok();
        self.amount += if granted { more } else { 0 };
        granted
    }

    pub fn release(&mut self) {
        self.quota.used[self.resource as usize]
            .fetch_sub(std::mem::take(&mut self.amount), Relaxed);
    }

    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn quota(&self) -> &Arc<Quota> {
        &self.quota
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

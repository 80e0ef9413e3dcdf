//! The `limits` that all requests share, and how much of each is in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::config::Limits;

#[derive(Debug, Clone, Copy)]
pub enum Resource {
    /// Bodies, and the heads of waiting requests if they are large.
    Memory,
    /// What HTTP/2 upstreams have been allowed to send ahead. It comes out of `limits.total_memory`
    /// too, and may take half.
    Window,
    Disk,
    /// Places for waiting requests.
    Waiting,
}

#[derive(Debug)]
pub struct Quota {
    limits: ArcSwap<Limits>,
    used: [AtomicU64; 4],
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

    pub fn free(&self, resource: Resource) -> u64 {
        self.limit(resource).saturating_sub(self.used(resource))
    }

    /// An empty claim, to be grown.
    pub fn claim(self: &Arc<Self>, resource: Resource) -> Claim {
        Claim {
            quota: self.clone(),
            resource,
            amount: 0,
        }
    }

    /// A claim on `amount`, if the limit allows it.
    pub fn try_claim(self: &Arc<Self>, resource: Resource, amount: u64) -> Option<Claim> {
        let mut claim = self.claim(resource);
        claim.grow(amount).then_some(claim)
    }

    fn limit(&self, resource: Resource) -> u64 {
        let limits = self.limits.load();
        let memory_beside = |other| limits.total_memory.saturating_sub(self.used(other));
        match resource {
            Resource::Memory => memory_beside(Resource::Window),
            Resource::Window => memory_beside(Resource::Memory).min(limits.total_memory / 2),
            Resource::Disk => limits
                .total_disk
                .saturating_sub(self.saved_bytes.load(Relaxed)),
            Resource::Waiting => limits.waiting as u64,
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
        let limit = self.quota.limit(self.resource);
        let within = |used: u64| used.checked_add(more).filter(|total| *total <= limit);
        let granted = self
            .counter()
            .fetch_update(Relaxed, Relaxed, within)
            .is_ok();
        if granted {
            self.amount += more;
        }
        granted
    }

    /// Returns whatever is claimed beyond `amount`.
    pub fn shrink_to(&mut self, amount: u64) {
        if self.amount > amount {
            self.counter().fetch_sub(self.amount - amount, Relaxed);
            self.amount = amount;
        }
    }

    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn quota(&self) -> &Arc<Quota> {
        &self.quota
    }

    fn counter(&self) -> &AtomicU64 {
        &self.quota.used[self.resource as usize]
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

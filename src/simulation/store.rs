//! What the made-up upstream has stored, so that it can be compared with what clients were told.

use fastrand::Rng;

const RESOURCES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// A write that replaces nothing, as most POSTs are.
    Call,
    Put(usize),
    Delete(usize),
}

impl Operation {
    pub fn random(rng: &mut Rng) -> Self {
        match rng.u8(..6) {
            0..2 => Self::Read,
            2 => Self::Call,
            3..5 => Self::Put(rng.usize(..RESOURCES)),
            _ => Self::Delete(rng.usize(..RESOURCES)),
        }
    }

    pub fn resource(self) -> Option<usize> {
        match self {
            Self::Read | Self::Call => None,
            Self::Put(resource) | Self::Delete(resource) => Some(resource),
        }
    }
}

/// For each resource, whether it exists, and the id of the newest request that has changed it.
pub struct Store([(bool, u64); RESOURCES]);

impl Store {
    pub fn new() -> Self {
        Self([(true, 0); RESOURCES])
    }

    /// Whether the operation would be answered 404.
    pub fn lacks(&self, operation: Operation) -> bool {
        matches!(operation, Operation::Delete(resource) if !self.0[resource].0)
    }

    /// Returns whether it has undone a later write. Ids grow with the order in which requests arrive.
    pub fn apply(&mut self, operation: Operation, id: u64) -> bool {
        let Some(resource) = operation.resource() else {
            return false;
        };
        let (exists, newest) = &mut self.0[resource];
        *exists = operation == Operation::Put(resource);
        *newest = id.max(*newest);
        *newest > id
    }
}

//! What a rule may ask of earlier writes, and what the memory answers.

use std::time::Duration;

/// A rule's `after_write` or `after_delete`.
#[derive(Debug, Clone, Copy)]
pub struct After {
    pub earlier: Earlier,
    pub within: Duration,
    /// How long the rule holds if abide saw no such write. Another job may have made it.
    pub unseen: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub enum Earlier {
    /// The creation of something that this exchange names.
    Write { place: Place, same_host: bool },
    /// The deletion of anything. An error seldom names what is in the way.
    Delete,
}

/// Where an exchange names a thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// In the request's URL or body. As a rule's demand, it also accepts `Url` and `Error`.
    Any,
    /// The request is for the thing's own URL.
    Url,
    Error,
    Credential,
}

/// What earlier writes have to do with one exchange.
#[derive(Debug, Clone, Default)]
pub struct Recalled {
    pub sightings: Vec<Sighting>,
    /// Whether the error is a "not found" that earlier calls show to be the true answer.
    pub is_expected: bool,
    pub since_delete: Option<Duration>,
}

/// A thing that a write created, and that this exchange names.
#[derive(Debug, Clone)]
pub struct Sighting {
    /// As this exchange has it, so it may be a secret.
    pub name: String,
    pub place: Place,
    pub age: Duration,
    pub is_same_host: bool,
}

/// Why a rule with an [`After`] holds.
#[derive(Debug, Clone, Copy)]
pub enum Support<'r> {
    Write(&'r Sighting),
    Delete,
    /// Only on the chance of a write that abide did not see, and for this long.
    Unseen(Duration),
}

impl After {
    pub fn support<'r>(&self, recalled: &'r Recalled) -> Option<Support<'r>> {
        let seen = match self.earlier {
            Earlier::Write { .. } if recalled.is_expected => return None,
            Earlier::Write { place, same_host } => {
                let counts = |sighting: &&Sighting| {
                    let is_in_place = sighting.place == place
                        || (place == Place::Any && sighting.place != Place::Credential);
                    is_in_place
                        && sighting.age <= self.within
                        && (sighting.is_same_host || !same_host)
                };
                recalled.sightings.iter().find(counts).map(Support::Write)
            }
            Earlier::Delete => (recalled.since_delete)
                .filter(|age| *age <= self.within)
                .map(|_| Support::Delete),
        };
        seen.or(self.unseen.map(Support::Unseen))
    }
}

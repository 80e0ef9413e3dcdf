//! Which CA vouches for a host. Where tools trust different roots, each set of roots has a CA that only the same
//! tools trust.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, UnixTime};

use crate::store::Authority;
use crate::upstream::roots::Roots;

/// A CA, and the roots that must verify a host before it signs for that host.
pub struct ScopedAuthority {
    pub authority: Arc<Authority>,
    pub roots: Arc<Roots>,
    /// Whether those include every root that a tool trusts if it is told nothing.
    pub has_default_roots: bool,
}

/// The first whose roots verify `chain`.
pub fn choose(scoped: &[ScopedAuthority], chain: &[CertificateDer<'_>]) -> Option<usize> {
    let (leaf, intermediates) = chain.split_first()?;
    let mut all = scoped.iter();
    all.position(|own| {
        own.roots
            .verify(leaf, intermediates, UnixTime::now())
            .is_ok()
    })
}

/// The CA for a host that is down and has never been verified. Only the first is trusted by every tool, and it is
/// of use only if it stands for the default roots.
pub fn usual(scoped: &[ScopedAuthority]) -> Option<usize> {
    let is_usable = scoped.first().is_none_or(|first| first.has_default_roots);
    is_usable.then_some(0)
}

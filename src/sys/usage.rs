//! What the process uses of the machine.

use prometheus::Registry;

/// Adds the usual `process_*` metrics, which are read from `/proc`.
#[cfg(target_os = "linux")]
pub fn register(registry: &Registry) -> prometheus::Result<()> {
    let collector = prometheus::process_collector::ProcessCollector::for_self();
    registry.register(Box::new(collector))
}

/// There is no `/proc` to read the `process_*` metrics from.
#[cfg(not(target_os = "linux"))]
pub fn register(_: &Registry) -> prometheus::Result<()> {
    Ok(())
}

/// Hands the memory that this thread has freed back to the system.
pub fn release_memory() {
    mimalloc::collect(true);
}

/// Lets other threads use the memory that this one has freed. It is much cheaper than `release_memory`.
pub fn share_free_memory() {
    mimalloc::collect(false);
}

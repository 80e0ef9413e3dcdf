//! The line of retries that wait for a token.

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::policy::budget::{Bucket, Rate};

#[derive(Default)]
pub struct Budget {
    bucket: parking_lot::Mutex<Bucket>,
    /// Fair, so that only the longest waiter watches the clock.
    line: tokio::sync::Mutex<()>,
    refunded: Notify,
}

impl Budget {
    /// Cancel safe: a token is taken only as this returns.
    pub async fn take(&self, rate: Rate) {
        let _first = self.line.lock().await;
        loop {
            let Err(wait) = self.bucket.lock().take(rate, Instant::now().into_std()) else {
                return;
            };
            _ = timeout(wait, self.refunded.notified()).await;
        }
    }

    /// Retries that led to a recovery were worth making, so they slow nobody down.
    pub fn refund(&self, tokens: u32) {
        self.bucket.lock().refund(tokens);
        self.refunded.notify_one();
    }
}

//! A future that shares a busy task, and is polled only when it was the one to be woken.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::task::{Context, Poll, Wake, Waker};

struct Bell {
    rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

/// The result must stay in the task that first polls it.
pub fn dormant<F: Future>(mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
    let mut bell = None;
    poll_fn(move |cx| {
        let bell = bell.get_or_insert_with(|| {
            Arc::new(Bell {
                rung: true.into(),
                task: cx.waker().clone(),
            })
        });
        if bell.rung.load(Relaxed) && bell.rung.swap(false, AcqRel) {
            return future
                .as_mut()
                .poll(&mut Context::from_waker(&bell.clone().into()));
        }
        Poll::Pending
    })
}

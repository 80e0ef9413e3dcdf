//! The kind of `tower::Service` that every layer takes and returns.

use tower::Service;

use super::answer::Answer;
use super::problem::Problem;

/// A service from `R` to `Result<T, E>` that can move between tasks.
///
/// It is always ready. A request waits inside its own future, where its deadline applies and where
/// dropping it ends the wait.
pub trait ProxyService<R, T = Answer, E = Problem>:
    Service<R, Response = T, Error = E, Future: Send + 'static> + Clone + Send + Sync + 'static
{
    #[inline]
    fn handle(&self, request: R) -> Self::Future {
        self.clone().call(request)
    }
}

impl<S, R, T, E> ProxyService<R, T, E> for S where
    S: Service<R, Response = T, Error = E, Future: Send + 'static> + Clone + Send + Sync + 'static
{
}

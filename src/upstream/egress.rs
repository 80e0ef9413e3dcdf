//! The way out: directly, or through the `HTTPS_PROXY` or `HTTP_PROXY` of abide's own environment.

use std::net::SocketAddr;
use std::sync::{LazyLock, OnceLock};

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::config::BaseUrl;
use crate::policy::host;

static ENVIRONMENT: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
static OWN_PROXY: OnceLock<SocketAddr> = OnceLock::new();

/// A shell that points its tools at abide's forward proxy may have passed the same variables to abide.
pub fn never_through(own_proxy: SocketAddr) {
    OWN_PROXY.get_or_init(|| own_proxy);
}

/// The proxy through which `url` is reached, if any. Loopback never needs one.
pub(super) fn proxy_for(url: &BaseUrl) -> Option<Intercept> {
    if host::is_loopback(url.authority.host()) {
        return None;
    }
    let proxy = ENVIRONMENT.intercept(&origin_uri(url))?;
    let address = BaseUrl::origin(
        proxy.uri().scheme()?.clone(),
        proxy.uri().authority()?.clone(),
    );
    OWN_PROXY
        .get()
        .is_none_or(|own| !address.reaches(*own))
        .then_some(proxy)
}

pub(super) fn origin_uri(url: &BaseUrl) -> Uri {
    let uri = Uri::builder()
        .scheme(url.scheme.clone())
        .authority(url.authority.clone())
        .path_and_query("/");
    uri.build().unwrap_or_default()
}

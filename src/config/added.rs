//! What `run` and `start` add to the user's configuration.

use super::compile::tls::Tls;
use super::url::BaseUrl;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Added {
    /// The names given to `--env`.
    pub variables: Vec<String>,
    pub upstreams: Vec<AddedUpstream>,
}

/// An upstream that was found in the environment: in a preset's variable, or in the kubeconfig.
#[derive(Debug, Clone, PartialEq)]
pub struct AddedUpstream {
    pub name: String,
    pub preset: String,
    pub urls: Vec<BaseUrl>,
    pub tls: Tls,
    pub preserve_host: bool,
    /// Whether a client must present the certificate that `tls` has, and must present none if `tls` has none.
    pub same_identity: bool,
    /// Whether the user asked for it. If not, it is added only where its preset applies under `intercept: '*'`.
    pub requested: bool,
}

impl AddedUpstream {
    pub fn new(name: &str, preset: &str, urls: Vec<BaseUrl>, tls: Tls) -> Self {
        Self {
            name: name.to_owned(),
            preset: preset.to_owned(),
            urls,
            tls,
            preserve_host: false,
            same_identity: false,
            requested: false,
        }
    }
}

//! The configuration as the user writes it. The comments on its keys are the descriptions in the JSON Schema.

/// A section: every key is optional, and an unknown one is an error.
macro_rules! sections {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Default, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $item
    )*};
}

/// A choice of words, the first marked one being the default.
macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "lowercase")]
        $item
    )*};
}

mod preset;
mod readiness;
mod route;
mod rule;
mod top;
mod upstream;
pub mod values;

pub use self::preset::*;
pub use self::readiness::*;
pub use self::route::*;
pub use self::rule::*;
pub use self::top::*;
pub use self::upstream::*;

//! What `run` and `start` do for a command: lead it to abide, make it trust abide, and pass it its signals.

mod addresses;
pub mod child;
pub mod control;
mod environment;
pub mod exec_plugin;
pub mod exports;
mod jvm;
mod kubeconfig;
mod proxy;
mod setting;
mod setup;
mod tools;
mod trust;

pub use self::environment::{Environment, inherited};
pub use self::setup::Setup;
pub use self::trust::trust_what_tools_trust;

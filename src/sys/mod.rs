//! Everything that names the operating system.

pub mod process;
pub mod signals;
pub mod temp;

//! Takes a body apart into fields, characters and words. `learn` reads errors with the same scanners.

pub mod fields;
pub mod text;
pub mod words;

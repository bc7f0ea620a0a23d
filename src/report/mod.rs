//! Renders results as text, JSON and the other formats.

pub(crate) mod escape;

//! Tests that cross several parts of the crate, and need more than its public API.

mod copied_steps;
mod guided_search;
mod plug_in;

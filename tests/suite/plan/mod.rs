//! `check`, the searches, the sweep and the tensor list, through the binary and the library.

mod check;
mod formats;
mod nets;
mod properties;
mod remedies;
mod searches;

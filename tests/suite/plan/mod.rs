//! `check`, the searches, the sweep and the tensor list, through the binary and the library.

mod brute_force;
mod check;
mod formats;
mod guesses;
mod headlines;
mod history;
mod nets;
mod properties;
mod remedies;
mod searches;

//! Steps that a PyTorch program really ran: the file that holds one, and the command that makes one.
//!
//! The recorder itself is the Python package `python/vramplan/_recorder`. It decides what PyTorch decides. What
//! depends on the card, such as workspaces, is added here, so that one recording serves any card.

mod format;
mod guesses;
mod program;
mod read;
mod saved;
mod settled;
mod summary;
mod trace;
mod write;

pub(crate) use program::{Program, RecordingFlags};
pub(crate) use read::{is_recording, read_if_recording};
pub(crate) use saved::SavedRecording;
pub(crate) use settled::error as settled_error;

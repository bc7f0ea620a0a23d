//! Reads an out-of-memory log and says why the run died.

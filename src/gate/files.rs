//! Finds models on disk, and replaces files whole.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};

/// A path with `/` between its parts, and without `.` or the `..` that can be resolved.
pub(super) fn tidy(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match parts.last() {
            Some(&last) if part == ".." && last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    [if path.starts_with('/') { "/" } else { "" }, &parts.join("/")].concat()
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// `*` stays within a folder, and `**` crosses folders.
fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| Error::option(format!("not a valid glob: {}", error.kind())))?.compile_matcher())
}

/// The files that an entry's path stands for, sorted and relative to `folder`. A plain path stands
/// for itself even if there is no such file.
pub(super) fn expand(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    let pattern = tidy(pattern);
    if !is_glob(&pattern) || folder.join(&pattern).exists() {
        return Ok(vec![pattern]);
    }
    let matcher = matcher(&pattern)?;
    let parts: Vec<&str> = pattern.split('/').collect();
    let (plain, rest) = parts.split_at(parts.iter().take_while(|part| !is_glob(part)).count());
    let depth = if pattern.contains("**") { usize::MAX } else { rest.len() };
    let start: String = plain.iter().flat_map(|part| [part, "/"]).collect();
    let root = Path::new(".").join(folder).join(&start);
    let mut found = Vec::new();
    for entry in WalkDir::new(&root).max_depth(depth).into_iter().filter_entry(|entry| !is_foreign(entry, &pattern)) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(_) if !root.exists() => break,
            // A folder that cannot be listed may hold a model, which must not go unchecked.
            Err(error) => return Err(Error::io(error.to_string())),
        };
        let below = entry.path().strip_prefix(&root).unwrap_or(entry.path()).to_string_lossy();
        let path = [&*start, &below.replace(std::path::MAIN_SEPARATOR, "/")].concat();
        found.extend((matcher.is_match(&path) && !entry.path().is_dir()).then_some(path));
    }
    found.sort();
    Ok(found)
}

/// A folder of tools or dependencies, whose sample models are not the project's.
fn is_foreign(entry: &DirEntry, pattern: &str) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_marked = || ["pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"].iter().any(|mark| entry.path().join(mark).exists());
    entry.depth() > 0
        && entry.file_type().is_dir()
        && !pattern.split('/').any(|part| part == name)
        && (name.starts_with('.') || matches!(&*name, "node_modules" | "site-packages") || is_marked())
}

/// Those of `paths` that an entry's path stands for.
pub(super) fn select<'a>(paths: impl Iterator<Item = &'a str>, pattern: &str) -> Vec<String> {
    let pattern = tidy(pattern);
    let matcher = matcher(&pattern).ok();
    let matches = |path: &&str| *path == pattern || matcher.as_ref().is_some_and(|matcher| matcher.is_match(path));
    paths.filter(matches).map(str::to_owned).collect()
}

/// Writes a file so that it is either whole or as it was.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    try_replace(path, content).map_err(|error| Error::io(format!("cannot write {}: {}", path.display(), error.kind())))
}

fn try_replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A pipe or a device is written to, not replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fs::write(path, content);
    }
    let path = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
    // Opened as any new file is, so that it gets the usual permissions.
    let create = |path: &Path| fs::File::create_new(path);
    let mut draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    draft.write_all(content)?;
    existing.map_or(Ok(()), |existing| draft.as_file().set_permissions(existing.permissions()))?;
    draft.as_file().sync_all()?;
    draft.persist(&path).map(drop).map_err(|failure| failure.error)
}

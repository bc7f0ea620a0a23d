//! Reads files as they were at a git revision, without touching the working tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

use super::files::tidy;
use super::load::load;
use crate::error::{Error, Result};
use crate::model::Model;

/// The mode of a symbolic link in a git tree.
const LINK: &str = "120000";
const MOST_LINKS: usize = 8;
/// A Git LFS pointer is smaller than this, by its specification.
const LFS_POINTER_BYTES: u64 = 1024;

pub(super) struct Revision {
    folder: PathBuf,
    /// The path from the repository's root to `folder`, with a `/` at its end.
    prefix: String,
    commit: String,
    /// Every file, from the repository's root, and whether it is a link.
    files: BTreeMap<String, bool>,
}

impl Revision {
    /// Paths given to the other methods are relative to `folder`.
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        let folder = Path::new(".").join(folder);
        let mut revision = Self { folder, prefix: String::new(), commit: String::new(), files: BTreeMap::new() };
        revision.prefix = revision.text(&["rev-parse", "--show-prefix"]).map_err(|error| {
            error
                .at("--base")
                .with_hint("run the gate in a git repository, or compare with a baseline: --update-baseline")
        })?;
        let commit =
            revision.text(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]);
        revision.commit = commit.map_err(|_| revision.missing(name))?;
        for line in revision.text(&["ls-tree", "-r", "-z", "--full-tree", &revision.commit])?.split('\0') {
            revision
                .files
                .extend(line.split_once('\t').map(|(about, path)| (path.to_owned(), about.starts_with(LINK))));
        }
        Ok(revision)
    }

    fn missing(&self, name: &str) -> Error {
        if self.text(&["rev-parse", "--is-shallow-repository"]).is_ok_and(|answer| answer == "true") {
            return Error::option(format!("--base: this is a shallow clone, and it lacks '{name}'")).with_hint(
                "fetch the base first: git fetch --unshallow, or set fetch-depth: 0 on GitHub or GIT_DEPTH: 0 on GitLab",
            );
        }
        Error::option(format!("--base: '{name}' is not a revision of this repository"))
            .with_hint("give a commit, a tag or a fetched branch, such as origin/main")
    }

    /// The files in the folder and below it.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().filter_map(|path| path.strip_prefix(&self.prefix))
    }

    /// The path from the root of the file that `path` leads to, if the revision has it.
    fn locate(&self, path: &str) -> Option<String> {
        let mut path = tidy(&[&self.prefix, path].concat());
        for _ in 0..MOST_LINKS {
            // The link may be the file itself or a folder above it.
            let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
            let end = ends.find(|&end| self.files.contains_key(&path[..end]))?;
            if !self.files[&path[..end]] {
                return (end == path.len()).then_some(path);
            }
            let target = self.text(&["cat-file", "blob", &format!("{}:{}", self.commit, &path[..end])]).ok()?;
            path = tidy(&format!("{}/../{target}{}", &path[..end], &path[end..]));
        }
        None
    }

    pub fn has(&self, path: &str) -> bool {
        self.locate(path).is_some()
    }

    /// A copy of a file, which may be too large for memory.
    pub fn extract(&self, path: &str) -> Result<NamedTempFile> {
        let located = self.locate(path).ok_or_else(|| Error::io("no such file at the base"))?;
        let failed = |error: std::io::Error| Error::io(format!("cannot make a temporary file: {error}"));
        let copy = |how: &str| {
            let file = NamedTempFile::new().map_err(failed)?;
            self.git(&["cat-file", how, &format!("{}:{located}", self.commit)], file.reopen().map_err(failed)?.into())?;
            Ok(file)
        };
        let stored = copy("blob")?;
        let is_small = stored.as_file().metadata().map_err(failed)?.len() < LFS_POINTER_BYTES;
        let is_pointer = is_small && std::fs::read(&stored).map_err(failed)?.starts_with(b"version https://git-lfs");
        if is_pointer { copy("--filters") } else { Ok(stored) }
    }

    pub fn model(&self, path: &str) -> Result<Model> {
        load(path, self.extract(path).map_err(|error| error.at(path))?.path())
    }

    fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.git(args, Stdio::piped())?).trim_end_matches('\n').to_owned())
    }

    fn git(&self, args: &[&str], stdout: Stdio) -> Result<Vec<u8>> {
        let mut command = Command::new("git");
        // A hook is given these for the root, and they would mislead git in a folder below it.
        command.current_dir(&self.folder).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
        let output = command.args(args).stdin(Stdio::null()).stdout(stdout).output();
        let output = output.map_err(|error| Error::io(format!("cannot run git: {error}")))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::io(format!("git {} failed: {}", args[0], said.lines().next().unwrap_or_default())));
        }
        Ok(output.stdout)
    }
}

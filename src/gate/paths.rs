//! One spelling for each path, so that a model is known again however its path is written.

use std::path::{MAIN_SEPARATOR, Path, PathBuf};

/// The folder of the gate's file. Models are known by their paths from it, with `/` between the parts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Folder {
    as_given: PathBuf,
    /// Absolute, and with no link in it.
    real: PathBuf,
    /// The root of the repository that holds the folder, or else the folder itself.
    root: PathBuf,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        let real = Path::new(".").join(path).canonicalize().unwrap_or_else(|_| path.to_owned());
        let root = real.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&real).to_owned();
        Self { as_given: path.to_owned(), real, root }
    }

    /// Where `path` is from the working folder.
    pub fn join(&self, path: &str) -> PathBuf {
        self.as_given.join(path)
    }

    pub fn absolute(&self) -> &Path {
        &self.real
    }

    /// The shortest way from this folder to a path or a glob inside the repository. Any other is only cleaned.
    pub fn normalise(&self, path: &str) -> String {
        let relative = within(&self.root, &path_clean::clean(self.real.join(path)))
            .and_then(|inside| pathdiff::diff_paths(self.root.join(inside), &self.real));
        clean(relative.as_deref().unwrap_or(Path::new(path)))
    }

    /// The path that `path` leads to once every link in it is followed.
    pub fn follow_links(&self, path: &str) -> String {
        match self.real.join(path).canonicalize() {
            Ok(real) => self.normalise(&real.to_string_lossy()),
            Err(_) => path.to_owned(),
        }
    }
}

/// The part of an absolute `path` that is below `root`. The path may reach `root` through a link.
pub(super) fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    if let Ok(inside) = path.strip_prefix(root) {
        return Some(inside.to_owned());
    }
    let alias = path.ancestors().find(|folder| folder.canonicalize().is_ok_and(|real| real == root))?;
    path.strip_prefix(alias).ok().map(Path::to_owned)
}

/// A path with `/` between its parts, and without `.` or the `..` that can be resolved.
pub(super) fn clean(path: impl AsRef<Path>) -> String {
    path_clean::clean(path).to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

/// How many parts two paths have in common at their ends.
pub(super) fn shared_end(a: &str, b: &str) -> usize {
    a.rsplit('/').zip(b.rsplit('/')).take_while(|(a, b)| a == b).count()
}

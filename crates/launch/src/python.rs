//! The Python sources that are carried in the program, so that the user's interpreter needs no vramplan package.

use std::path::Path;
use std::{fs, io};

use rust_embed::Embed;

#[derive(Embed)]
#[folder = "../../python/vramplan"]
#[include = "*.py"]
struct Sources;

/// Writes the recorder as the package `_vramplan_recorder`, beside the `sitecustomize` that starts it.
pub fn unpack_recorder(folder: &Path) -> io::Result<()> {
    unpack(folder, |name| match name.strip_prefix("_recorder/")? {
        "sitecustomize.py" => Some("sitecustomize.py".to_owned()),
        inside => Some(format!("_vramplan_recorder/{inside}")),
    })?;
    // The calls of a Keras script are exported as they are made.
    unpack(folder, |name| is_for_exporting(name).then(|| format!("_vramplan_recorder/{name}")))
}

/// Writes the exporters as the package `_vramplan`.
pub fn unpack_exporters(folder: &Path) -> io::Result<()> {
    unpack(folder, |name| is_for_exporting(name).then(|| format!("_vramplan/{name}")))?;
    fs::write(folder.join("_vramplan/__init__.py"), "")
}

fn is_for_exporting(name: &str) -> bool {
    name.starts_with("_export/") || matches!(name, "_errors.py" | "_options.py" | "_tuner_data.py")
}

fn unpack(folder: &Path, place_of: impl Fn(&str) -> Option<String>) -> io::Result<()> {
    // A debug build reads them from its checkout.
    if Sources::iter().next().is_none() {
        return Err(io::Error::other("this debug build has lost the checkout that it was built in; build it again"));
    }
    for name in Sources::iter() {
        let Some(path) = place_of(&name).map(|place| folder.join(place)) else { continue };
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, Sources::get(&name).ok_or(io::ErrorKind::NotFound)?.data)?;
    }
    Ok(())
}

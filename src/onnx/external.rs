//! Reads the few numbers that shapes depend on, for models that keep every tensor in a data file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::{proto, tensor};
use crate::units::{Bytes, DType};

/// Enough for the scales of a `Resize`. Longer float tensors are weights, and stay unread.
pub(super) const MOST_FLOATS: u64 = 8;

/// Whether the data file that a tensor points to is there.
pub(super) fn exists(folder: &Path, tensor: &proto::Tensor) -> bool {
    tensor.external_data.iter().any(|entry| entry.key == "location" && folder.join(&entry.value).is_file())
}

/// The raw data of a small tensor, if it lies in a plain file within `folder`.
pub(super) fn read_small(folder: &Path, tensor: &proto::Tensor) -> Option<Vec<u8>> {
    let (dtype, count) = (DType::from_onnx(tensor.data_type.into())?, tensor::count(tensor)?);
    let is_index = matches!(dtype, DType::Int32 | DType::Int64);
    if !tensor::keeps_elements(tensor) || !(is_index || count <= MOST_FLOATS) {
        return None;
    }
    let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let offset = entry("offset").map_or(Some(0), |offset| offset.parse().ok())?;

    // Resolving both paths also catches `..`, absolute paths and links that lead outside.
    let folder = Path::new(".").join(folder).canonicalize().ok()?;
    let path = folder.join(entry("location")?).canonicalize().ok()?;
    if !path.starts_with(&folder) || !path.is_file() {
        return None;
    }
    let mut data = vec![0; Bytes::of(&[count], dtype)?.0 as usize];
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut data)).ok()?;
    Some(data)
}

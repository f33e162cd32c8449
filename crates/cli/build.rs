//! Gathers the examples that `init --example` writes, without the store or the data that running them in place has left.

use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (from, to) = (Path::new("../../examples"), PathBuf::from(std::env::var("OUT_DIR")?).join("examples"));
    if to.exists() {
        std::fs::remove_dir_all(&to)?;
    }
    for entry in walkdir::WalkDir::new(from)
        .into_iter()
        .filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.path().starts_with(from.join("flights/data"))))
    {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            std::fs::create_dir_all(copy)?;
        } else {
            // Watching folders would rebuild the binary whenever an example is run.
            println!("cargo::rerun-if-changed={}", entry.path().display());
            std::fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

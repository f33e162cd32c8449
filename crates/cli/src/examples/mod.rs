//! The projects under `examples/`, as `init --example` writes them.

mod shop;

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use include_dir::{Dir, DirEntry, include_dir};

/// `build.rs` copies them here without anything that running them has left.
static EXAMPLES: Dir = include_dir!("$OUT_DIR/examples");

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(EXAMPLES.dirs().filter_map(|example| example.path().to_str()))
}

/// Each file of an example, by its path in the project.
pub fn files(name: &str) -> Option<Vec<(PathBuf, String)>> {
    let mut files = files_of(EXAMPLES.get_dir(name)?, Path::new(name));
    if name == "fraud" {
        files.extend(shop::files().into_iter().map(|(path, text)| (path.into(), text)));
    }
    Some(files)
}

fn files_of(folder: &Dir, base: &Path) -> Vec<(PathBuf, String)> {
    let files = |entry: &DirEntry| match entry {
        DirEntry::Dir(folder) => files_of(folder, base),
        DirEntry::File(file) => {
            let path = file.path().strip_prefix(base).unwrap_or(file.path());
            Vec::from_iter(file.contents_utf8().map(|text| (path.to_owned(), text.to_owned())))
        }
    };
    folder.entries().iter().flat_map(files).collect()
}

//! Windows. Each function keeps the promise of its namesake in `unix.rs`, or says how it falls short.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt, MetadataExt};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::UNIX_EPOCH;

use win32job::{ExtendedLimitInfo, Job};

use crate::Stamp;

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.seek_read(&mut buffer[filled..], offset + filled as u64)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
    }
    Ok(())
}

/// NTFS journals its folders itself.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

/// The standard library gives neither a file's change time nor its id here.
pub fn stamp(facts: &Metadata) -> Stamp {
    let since = facts.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    let modified = (since.as_secs().cast_signed(), since.subsec_nanos().into());
    Stamp { modified, changed: modified, identity: facts.creation_time() }
}

pub fn is_linked(file: &File) -> bool {
    winapi_util::file::information(file).is_ok_and(|facts| facts.number_of_links() > 0)
}

/// There is no such limit.
pub fn allow_open_files(_: u64) {}

pub fn pipe() -> io::Result<(File, File)> {
    io::pipe().map(|(reader, writer)| (OwnedHandle::from(reader).into(), OwnedHandle::from(writer).into()))
}

/// One process cannot be asked, so it is killed, which a store is made to survive.
pub fn ask_to_stop(child: &mut Child) -> io::Result<()> {
    child.kill()
}

/// Holds a job object, whose processes the system kills when its handle closes.
pub struct Group(Option<Job>);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        let mut first = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        match job.assign_process(first.as_raw_handle() as isize) {
            Ok(()) => Ok((first, Self(Some(job)))),
            Err(error) => first.kill().and(Err(error.into())),
        }
    }

    pub fn kill(&mut self) {
        self.0 = None;
    }

    pub fn disband(&mut self) {
        if let Some(job) = self.0.take() {
            job.set_extended_limit_info(&ExtendedLimitInfo::new()).ok();
        }
    }
}

//! Linux and macOS.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, kill_process_group, setrlimit};

use crate::Stamp;

/// Threads may share the file. Where its cursor is afterwards is not defined.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn stamp(facts: &Metadata) -> Stamp {
    Stamp {
        modified: (facts.mtime(), facts.mtime_nsec()),
        changed: (facts.ctime(), facts.ctime_nsec()),
        identity: facts.ino(),
    }
}

/// Whether an open file still has a name.
pub fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|facts| facts.nlink() > 0)
}

/// As far as the system permits.
pub fn allow_open_files(wanted: u64) {
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(u64::MAX).min(wanted);
    setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|now| now.max(wanted)), ..files }).ok();
}

/// The end to read and the end to write. A socket carries a table in about half the time that a pipe does.
pub fn pipe() -> io::Result<(File, File)> {
    UnixStream::pair().map(|(reader, writer)| (OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

pub fn ask_to_stop(child: &mut Child) -> io::Result<()> {
    Ok(kill_process(Pid::from_child(child), Signal::TERM)?)
}

/// Holds a shell that leads the process group, and kills it when the pipe from Tidegate closes.
pub struct Group(Option<Child>);

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        let mut keeper = Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        match command.process_group(keeper.id().cast_signed()).spawn() {
            Ok(first) => Ok((first, Self(Some(keeper)))),
            // Waiting closes the keeper's pipe, which ends it.
            Err(error) => keeper.wait().and(Err(error)),
        }
    }

    pub fn kill(&mut self) {
        if let Some(keeper) = &self.0 {
            kill_process_group(Pid::from_child(keeper), Signal::KILL).ok();
        }
        self.disband();
    }

    pub fn disband(&mut self) {
        if let Some(mut keeper) = self.0.take() {
            keeper.kill().and_then(|()| keeper.wait()).ok();
        }
    }
}

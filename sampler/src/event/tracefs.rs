//! The names and ids of the kernel's tracepoints, also where tracefs is not mounted.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::description::{Event, EventKind};
use super::files::{names_in, read_value};

/// A tracefs that this process may read.
pub struct Tracefs {
    /// The folder that has a folder for each group.
    events: PathBuf,
    /// A mount that is attached to no folder. Nobody else sees it, and it ends with this descriptor.
    _own_mount: Option<OwnedFd>,
}

impl Tracefs {
    /// Fails with `EACCES` if it is mounted but closed to this user, and with `EPERM` if it is not mounted and this
    /// process lacks `CAP_SYS_ADMIN`.
    pub fn open() -> io::Result<Self> {
        let mut denial = None;
        for folder in mount_points() {
            match Self::at(&folder) {
                Ok(tracefs) => return Ok(tracefs),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => denial = Some(cause),
                // Another mount hides it.
                Err(_) => {}
            }
        }
        Self::mount_privately().map_err(|cause| denial.unwrap_or(cause))
    }

    /// The one at that folder.
    pub fn at(root: &Path) -> io::Result<Self> {
        let events = root.join("events");
        fs::read_dir(&events)?;
        Ok(Self { events, _own_mount: None })
    }

    fn mount_privately() -> io::Result<Self> {
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
        let tracefs = Self::at(format!("/proc/thread-self/fd/{}", mount.as_raw_fd()).as_ref())?;
        Ok(Self { _own_mount: Some(mount), ..tracefs })
    }

    /// `GROUP:NAME` for every tracepoint of the groups that `is_wanted` picks, in order.
    pub fn names(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let folders_in = |folder: &Path| names_in(folder, |entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut names = Vec::new();
        for group in folders_in(&self.events).into_iter().filter(|group| is_wanted(group)) {
            let folder = self.events.join(&group);
            // Most of ftrace's own records have a folder, but no id by which to open them.
            let can_be_opened = |name: &String| group != "ftrace" || folder.join(name).join("id").exists();
            names.extend(folders_in(&folder).into_iter().filter(can_be_opened).map(|name| format!("{group}:{name}")));
        }
        names
    }

    /// The tracepoint with one of those names.
    pub fn event(&self, name: &str) -> io::Result<Event> {
        Ok(Event::new(name.into(), EventKind::Tracepoint, self.id(name)?))
    }

    pub(crate) fn id(&self, name: &str) -> io::Result<u64> {
        self.read(name, "id")?.parse().map_err(|_| io::ErrorKind::InvalidData.into())
    }

    /// The text that describes a tracepoint's raw data.
    pub(crate) fn format(&self, name: &str) -> io::Result<String> {
        self.read(name, "format")
    }

    fn read(&self, name: &str, file: &str) -> io::Result<String> {
        read_value(&self.events.join(name.replacen(':', "/", 1)).join(file))
    }
}

/// Looking under debugfs instead would have the kernel mount it there, for all to see.
fn mount_points() -> Vec<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let mut folders = Vec::new();
    for line in String::from_utf8_lossy(&mounts).lines() {
        if let [_, folder, "tracefs", ..] = line.split(' ').collect::<Vec<_>>()[..] {
            folders.push(folder.into());
        }
    }
    folders
}

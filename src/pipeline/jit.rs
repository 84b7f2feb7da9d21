//! A process's generated code: finds its jitdump and perf map, and names locations from them, late if need be.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nperf_sampler::{FileIdentity, Mmap, procfs};
use nperf_symbolize::{Frame, JitCode, JitLoad, open_regular};
use nperf_unwind::Sections;
use rustc_hash::FxHashMap;

use super::objects::{Owner, candidates, unwind_section};
use super::stacks::Stacks;
use super::{MILLISECOND, SECOND};
use crate::advice::Runtime;
use crate::profile::Subject;
use crate::profile::tables::{LocationId, Module, ModuleKind};

/// An address in one load of code, as far as the loads were known when it was sampled.
struct Spot {
    location: LocationId,
    first_seen: u64,
    last_seen: u64,
    /// The loads that covered it at those two times, when it was last named.
    named_after: [Option<u64>; 2],
}

#[derive(Default)]
pub(super) struct Jit {
    /// The process has mapped code that is not from a program file.
    pub may_exist: bool,
    code: JitCode,
    dumps: Vec<u64>,
    /// The device and inode of the perf map that was last followed or refused.
    perf_map: Option<(u64, u64)>,
    /// How many of the process's stacks were walked, and how many of those ended in generated code.
    pub walks: u64,
    pub cut_walks: u64,
    /// It was still running when it was looked at for the last time.
    goes_on: bool,
    /// The process's own `/tmp`, held because a perf map may be written there as it exits.
    tmp: Option<File>,
    /// When the process began, since a file from before that is another process's.
    born: Option<SystemTime>,
    spots: FxHashMap<(u64, Option<u64>), Spot>,
    has_new_loads: bool,
    refreshed: u64,
    searched: u64,
    renamed: u64,
    warnings: Vec<String>,
}

impl Jit {
    /// A runtime announces its jitdump by mapping it.
    pub fn is_dump(path: &Path) -> bool {
        path.file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
    }

    pub fn open_dump(&mut self, map: &Mmap<'_>, owner: Option<Owner>) {
        /// A process has one for each runtime in it.
        const MAX_DUMPS: usize = 16;
        let FileIdentity::Inode(inode) = map.identity else { return };
        if self.dumps.contains(&inode) || self.dumps.len() == MAX_DUMPS {
            return;
        }
        self.dumps.push(inode);
        // The inode shows that the process has this very file open, whoever owns it.
        let is_mapped = |file: &File| file.metadata().is_ok_and(|facts| facts.ino() == inode);
        match candidates(map, owner).filter_map(|path| open_regular(&path, None).ok()).find(is_mapped) {
            Some(file) => self.code.add_jitdump(file),
            None => self.warnings.push(format!(
                "cannot open the jitdump {}, so its code has no names",
                String::from_utf8_lossy(map.path)
            )),
        }
    }

    /// Reads what the runtime has written up to `now`. `last` is for when nobody will ask again.
    pub fn refresh(&mut self, owner: Owner, status: Option<procfs::Status>, now: u64, last: bool) {
        if !self.may_exist || (now == self.refreshed && !last) {
            return;
        }
        self.refreshed = now;
        if last || now >= self.searched + 100 * MILLISECOND {
            self.searched = now;
            self.find_perf_map(owner, status);
        }
        // Half a record is damage only if its writer is gone.
        let is_running = |tid| procfs::stat(owner.pid, tid).is_some_and(|stat| !stat.is_exiting() && !stat.has_ended());
        self.goes_on = last && status.is_some() && procfs::threads(owner.pid).into_iter().any(is_running);
        self.has_new_loads |= self.code.refresh(now, last && !self.goes_on);
    }

    /// Says what the runtime would have to do for its code to have names and callers.
    pub fn advise(&self, pid: u32, runtime: Option<Runtime>, stacks: &mut Stacks) {
        let subject = Subject::Process(pid);
        // A runtime that keeps frame pointers still has a few stubs without them.
        let lacks_frame_pointers = self.cut_walks > self.walks / 20;
        if lacks_frame_pointers && let Some(recipe) = runtime.and_then(Runtime::frame_pointer_recipe) {
            stacks.warn_about(subject.clone(), format!("some stacks are cut in generated code\n  {recipe}"));
        }
        if self.spots.values().all(|spot| spot.named_after != [None; 2]) {
            return;
        }
        let recipe = runtime.map(|runtime| runtime.naming_recipe(self.goes_on.then_some(pid)));
        let why = if self.dumps.is_empty() && self.perf_map.is_none() {
            let recipe = recipe.unwrap_or_else(|| "have it write /tmp/perf-PID.map or jit-PID.dump".into());
            format!("its runtime wrote no perf map or jitdump\n  {recipe}")
        } else if !self.goes_on {
            return;
        } else if let (Some(Runtime::Jvm), Some(recipe)) = (runtime, recipe) {
            format!("it was compiled after the JVM wrote its perf map\n  {recipe}")
        } else {
            "its runtime had not written that part of its perf map or jitdump yet".into()
        };
        stacks.warn_about(subject, format!("some generated code has no name: {why}"));
    }

    fn find_perf_map(&mut self, owner: Owner, status: Option<procfs::Status>) {
        // Without /proc's word on the process, nothing shows that a file of that name is its own.
        let Some(status) = status else { return };
        if self.tmp.is_none() {
            let mut folder = OpenOptions::new();
            folder.read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY);
            self.tmp = folder.open(format!("/proc/{}/root/tmp", owner.tid)).ok();
        }
        self.born = self.born.or_else(|| birth(owner.pid));
        let inner = self
            .tmp
            .iter()
            .map(|tmp| format!("/proc/thread-self/fd/{}/perf-{}.map", tmp.as_raw_fd(), status.inner_pid));
        for path in inner.chain([format!("/tmp/perf-{}.map", owner.pid)]).map(PathBuf::from) {
            let Ok(facts) = path.symlink_metadata() else { continue };
            if facts.modified().is_ok_and(|modified| self.born.is_some_and(|born| modified < born)) {
                continue;
            }
            let identity = Some((facts.dev(), facts.ino()));
            if std::mem::replace(&mut self.perf_map, identity) == identity {
                return;
            }
            // It may have changed user since it was first seen. A second link may be one that it made to root's file.
            let user = procfs::status(owner.tid).map_or(status.uid, |now| now.uid);
            let is_own = facts.nlink() == 1 && [status.uid, 0].contains(&facts.uid());
            match open_regular(&path, Some(if is_own { facts.uid() } else { user })) {
                Ok(file) => self.code.set_perf_map(file),
                Err(cause) => self.warnings.push(format!("/tmp/perf-{}.map is not used: {cause}", status.inner_pid)),
            }
            return;
        }
    }

    /// For a process in a recording, of which /proc knows nothing.
    #[cfg(feature = "perf-data")]
    pub fn offer_perf_map(&mut self, find: impl FnOnce() -> Result<Option<File>, String>) {
        if self.may_exist && self.perf_map.is_none() {
            match find() {
                Ok(None) => {}
                Ok(Some(file)) => {
                    self.perf_map = file.metadata().ok().map(|facts| (facts.dev(), facts.ino()));
                    self.code.set_perf_map(file);
                }
                Err(warning) => self.warnings.push(warning),
            }
        }
    }

    /// The unwind tables that the runtime gave for this address, if any.
    pub fn unwind(&self, address: u64, time: u64) -> Option<&nperf_unwind::Module> {
        let load = self.code.lookup(address, time)?;
        let module = load.attachment.get_or_init(|| {
            Box::new(load.unwind_info().map(|(eh_frame, header)| {
                let (eh_frame, eh_frame_hdr) = (Some(unwind_section(eh_frame)), header.map(unwind_section));
                nperf_unwind::Module::new(Sections { eh_frame, eh_frame_hdr, ..Sections::default() })
            }))
        });
        module.downcast_ref::<Option<nperf_unwind::Module>>()?.as_ref()
    }

    pub fn location(&mut self, address: u64, time: u64, stacks: &mut Stacks) -> LocationId {
        let load = self.code.lookup(address, time);
        let id = load.map(|load| load.id);
        let spot = self.spots.entry((address, id)).or_insert_with(|| {
            let module = Module { kind: ModuleKind::Jit, path: "[jit]".into(), build_id: Box::default() };
            let location = stacks.new_location(&module, address, load.map_or(0, |load| load.start));
            name(location, address, [load.map(|load| &**load); 2], stacks);
            Spot { location, first_seen: time, last_seen: time, named_after: [id; 2] }
        });
        spot.last_seen = time;
        spot.location
    }

    /// Names again the spots that new loads tell more about. Unless `now` is `None`, at most once a second.
    pub fn rename(&mut self, pid: u32, now: Option<u64>, stacks: &mut Stacks) {
        for warning in self.warnings.drain(..).chain(self.code.take_warnings()) {
            stacks.warn_about(Subject::Process(pid), warning);
        }
        if self.has_new_loads && now.is_none_or(|now| now >= self.renamed + SECOND / 2) {
            (self.has_new_loads, self.renamed) = (false, now.unwrap_or(self.renamed));
            self.name_spots(stacks);
        }
    }

    fn name_spots(&mut self, stacks: &mut Stacks) {
        for (&(address, _), spot) in &mut self.spots {
            let loads =
                [spot.first_seen, spot.last_seen].map(|time| self.code.lookup(address, time).map(|load| &**load));
            let ids = loads.map(|load| load.map(|load| load.id));
            if std::mem::replace(&mut spot.named_after, ids) != ids {
                name(spot.location, address, loads, stacks);
            }
        }
    }

    /// The tables have started afresh at `now`.
    pub fn forget_locations(&mut self, now: u64) {
        self.spots.clear();
        self.code.forget_before(now);
    }
}

/// A runtime that buffers its writes may reveal only afterwards that an address changed hands between two
/// samples. The frame then carries both names, since either alone would be wrong for some of them.
fn name(location: LocationId, address: u64, [first, last]: [Option<&JitLoad>; 2], stacks: &mut Stacks) {
    let Some(load) = last.or(first) else { return };
    let mut frames = Vec::new();
    match first.filter(|first| first.name != load.name) {
        Some(first) => {
            frames.push(Frame { function: format!("{} or {}", first.name, load.name).into(), file: None, line: 0 })
        }
        None => load.frames(address, &mut frames),
    }
    stacks.name(location, load.start, &frames);
}

/// A little before the process started, to allow for coarse clocks.
fn birth(pid: u32) -> Option<SystemTime> {
    let uptime: f64 = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let started = Duration::from_nanos(procfs::stat(pid, pid)?.start.saturating_mul(nperf_sampler::sys::clock_tick()));
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(uptime + 1.0).ok()?.saturating_sub(started))
}

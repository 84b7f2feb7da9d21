//! Shares this process's spans and heap samples with a profiler outside it.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::time::Duration;
use std::{io, ptr};

use nperf_sampler::sys;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{DupFlags, dup3};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::local::{GENERATION, IS_EXPOSED, READERS};
use super::mapping::{Mapping, create_memory};
use super::region::{EXPOSED, MAGIC, NAME_PREFIX, Region};
use super::{heap, paths};
use crate::base::{Error, Result, lock};

/// Spans are noted for this long at first, so that a profiler which has launched the program misses none.
const OPENING: Duration = Duration::from_secs(1);

/// Those of the shared memory.
static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
static INODE: AtomicU64 = AtomicU64::new(0);

/// Lets `nperf record`, `top`, `serve` and `agent` see this process's spans from outside, and the samples of its
/// [`Heap`](crate::Heap) if it has one.
///
/// It starts no thread, and holds a descriptor for each of those. While no profiler looks, a span costs three atomic
/// loads. Only a user who may read the process's memory can see either. A child of `fork` has to call it again.
///
/// ```
/// nperf::expose()?;
/// let _span = nperf::span_with("produce_block", 20);
/// # Ok::<(), nperf::Error>(())
/// ```
pub fn expose() -> Result<()> {
    static IS_FORK_HANDLED: Mutex<bool> = Mutex::new(false);
    let mut is_fork_handled = lock(&IS_FORK_HANDLED);
    if Region::own().is_some() {
        return Ok(());
    }
    let failed = |cause| Error::io("share the spans", &cause);
    let (file, name) = create_named_memory().map_err(failed)?;
    let mapping = Mapping::<Region>::new(&file).map_err(failed)?;
    let heap_descriptor = heap::offer().map_err(|cause| Error::io("share the heap's samples", &cause))?;
    INODE.store(file.metadata().map_err(failed)?.ino(), Ordering::Relaxed);
    if !*is_fork_handled {
        // SAFETY: the handler only uses atomics and makes system calls, as one in a child of `fork` must.
        match unsafe { libc::pthread_atfork(None, None, Some(withdraw_in_child)) } {
            0 => *is_fork_handled = true,
            code => return Err(failed(io::Error::from_raw_os_error(code))),
        }
    }

    let region: &Region = Box::leak(Box::new(mapping));
    region.heap.store(heap_descriptor.map_or(0, |descriptor| descriptor as u64 + 1), Ordering::Relaxed);
    region.magic.store(MAGIC, Ordering::Relaxed);
    region.spans.renew(sys::now(), OPENING);
    region.wakers.renew(sys::now(), OPENING);
    DESCRIPTOR.store(file.into_raw_fd(), Ordering::Relaxed);
    paths::prepare();
    EXPOSED.store(ptr::from_ref(region).cast_mut(), Ordering::SeqCst);
    paths::share_all(region);
    GENERATION.fetch_add(1, Ordering::Release);
    READERS.fetch_or(IS_EXPOSED, Ordering::Release);

    // The kernel reports a new name to a profiler that is already there.
    if let Ok(own_name) = rustix::thread::name() {
        let _ = rustix::thread::set_name(&name).and_then(|()| rustix::thread::set_name(&own_name));
    }
    Ok(())
}

/// Gives the memory and its name. The name states the descriptor, so that is reserved first.
pub(super) fn create_named_memory() -> io::Result<(File, CString)> {
    let mut descriptor = memfd_create(c"", MemfdFlags::CLOEXEC)?;
    let name = CString::new(format!("{NAME_PREFIX}{}", descriptor.as_raw_fd()))?;
    dup3(create_memory::<Region>(&name)?, &mut descriptor, DupFlags::CLOEXEC)?;
    Ok((descriptor.into(), name))
}

/// A child would write to the rings of its parent's thread, so it gets private memory in their place.
extern "C" fn withdraw_in_child() {
    let region = EXPOSED.swap(ptr::null_mut(), Ordering::SeqCst);
    if region.is_null() {
        return;
    }
    READERS.fetch_and(!IS_EXPOSED, Ordering::Relaxed);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: this replaces exactly the region's mapping, in a process of one thread, and zeros are valid for all of it.
    let _ = unsafe { mm::mmap_anonymous(region.cast(), size_of::<Region>(), access, flags) };

    // A daemon may have closed all its descriptors, and given this number to a file of its own.
    let descriptor = DESCRIPTOR.swap(-1, Ordering::Relaxed);
    // SAFETY: zeros are a valid `stat`, the pointer is to a live one, and the call fails for a number that is not open.
    let is_ours = unsafe {
        let mut facts: libc::stat = std::mem::zeroed();
        libc::fstat(descriptor, &mut facts) == 0
            && facts.st_ino == INODE.load(Ordering::Relaxed)
            && facts.st_size == size_of::<Region>() as i64
    };
    if is_ours {
        // SAFETY: the descriptor is still the region's, so nothing else owns it.
        unsafe { libc::close(descriptor) };
    }
}

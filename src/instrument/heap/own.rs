//! The channel of this process's [`Heap`](super::Heap).

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use super::allocator::{allocating_moves, is_global};
use super::hooks::channel::{Channel, Greeter, MAGIC};
use super::hooks::{self, CHANNEL};
use crate::base::{Pid, lock};
use crate::instrument::mapping::{Mapping, Shareable, create_memory};

// SAFETY: it has only atomic integers.
unsafe impl Shareable for Channel {}

/// A child of `fork` finds its parent's here.
static OWN: Mutex<Option<(Pid, &'static File, &'static Channel)>> = Mutex::new(None);

/// Makes zeros into a channel. Its slots are marked as ready, with stamps that no reader made, so the first clears them.
pub(super) fn prepare(channel: &Channel) {
    for word in &channel.ready {
        word.store(u64::MAX, Ordering::Relaxed);
    }
    channel.magic.store(MAGIC, Ordering::Release);
}

/// It is made when it is first asked for. Gives `None` if the samples go to a launcher's channel.
pub(super) fn channel() -> io::Result<Option<(RawFd, &'static Channel)>> {
    let mut own = lock(&OWN);
    if let Some((pid, file, channel)) = *own
        && pid == Pid::own()
    {
        return Ok(Some((file.as_raw_fd(), channel)));
    }
    if hooks::channel().is_some() {
        return Ok(None);
    }
    let file = create_memory::<Channel>(c"nperf-heap")?;
    let mapping = Mapping::<Channel>::new(&file)?;
    // SAFETY: the handler only stores to an atomic.
    match unsafe { libc::pthread_atfork(None, None, Some(stop_in_child)) } {
        0 => {}
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    let channel: &Channel = Box::leak(Box::new(mapping));
    prepare(channel);
    CHANNEL.store(ptr::from_ref(channel).cast_mut(), Ordering::Release);
    let file = Box::leak(Box::new(file));
    *own = Some((Pid::own(), file, channel));
    Ok(Some((file.as_raw_fd(), channel)))
}

extern "C" fn stop_in_child() {
    CHANNEL.store(ptr::null_mut(), Ordering::Release);
}

/// Lets a profiler outside have the samples. One that launched the program gets them at once, and any other has to open
/// the descriptor that this returns.
pub(in crate::instrument) fn offer() -> io::Result<Option<RawFd>> {
    if !is_global() {
        return Ok(None);
    }
    if hooks::channel().is_none()
        && !is_seen_by_preload()
        && let Some(channel) = hooks::attach_to_launcher()
    {
        CHANNEL.store(ptr::from_ref(channel).cast_mut(), Ordering::Release);
        hooks::greet(channel, Greeter::Heap);
    }
    Ok(channel()?.map(|(descriptor, _)| descriptor))
}

/// Whether the inner allocator calls a `malloc` that is sampled already.
fn is_seen_by_preload() -> bool {
    // SAFETY: the name is that of the preloaded library's function of this type. Any other process gives null.
    let state: Option<extern "C" fn() -> u64> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"nperf_heap_countdown".as_ptr())) };
    state.is_some_and(|state| allocating_moves(|| state()))
}

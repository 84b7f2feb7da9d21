//! Memory that is shared with other processes, and holds one value.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// # Safety
/// Any bytes must be a valid value, which others may change at any time.
pub(super) unsafe trait Shareable: Sync {}

/// Zeros for one value, in a file whose size cannot change.
pub(super) fn create_memory<T: Shareable>(name: &CStr) -> io::Result<File> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(size_of::<T>() as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A value that is mapped for as long as this lives.
pub(super) struct Mapping<T: Shareable>(NonNull<T>);

// SAFETY: the value is `Sync`, and any thread may remove a mapping.
unsafe impl<T: Shareable> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T: Shareable> Sync for Mapping<T> {}

impl<T: Shareable> Mapping<T> {
    /// Refuses a file on which an access could fault: one that is short, may shrink, or is not plain memory.
    pub fn new(file: &File) -> io::Result<Self> {
        let is_sealed = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        let is_plain_memory = i128::from(rustix::fs::fstatfs(file)?.f_type) == i128::from(libc::TMPFS_MAGIC);
        if !is_sealed || !is_plain_memory || file.metadata()?.len() != size_of::<T>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no other memory is replaced, and the mapping is the value's size.
        unsafe { Self::at(mm::mmap(ptr::null_mut(), size_of::<T>(), access, MapFlags::SHARED, file, 0)?) }
    }

    /// Zeros in System V memory, and the id by which this user can map them. They go with their last mapping.
    pub fn system_v() -> io::Result<(Self, i32)> {
        const OWNER_ONLY: i32 = 0o600;
        // SAFETY: these calls are about a new segment of the value's size, and the kernel picks its address.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, size_of::<T>(), OWNER_ONLY | libc::SHM_NORESERVE);
            if id < 0 {
                return Err(io::Error::last_os_error());
            }
            let address = libc::shmat(id, ptr::null(), 0);
            let cause = io::Error::last_os_error();
            // Linux lets a removed segment be mapped for as long as it has a mapping.
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            if address == libc::MAP_FAILED { Err(cause) } else { Ok((Self::at(address)?, id)) }
        }
    }

    /// # Safety
    /// A mapping of the value's size begins there, which nothing else owns.
    unsafe fn at(address: *mut c_void) -> io::Result<Self> {
        // SAFETY: this only keeps the mapping out of core dumps, which would otherwise fill all its pages.
        let _ = unsafe { mm::madvise(address, size_of::<T>(), Advice::LinuxDontDump) };
        NonNull::new(address.cast()).map(Self).ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }
}

impl<T: Shareable> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned to a page and backed in whole, and any bytes are a valid value.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shareable> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that it was made with, and no reference into it outlives `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}

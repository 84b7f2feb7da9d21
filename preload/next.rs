//! Finds the definitions that this library stands in front of.

use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::mem::{transmute, transmute_copy};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::thread::is_looking_up;

const RTLD_DEFAULT: isize = 0;
const RTLD_NEXT: isize = -1;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
}

/// `Function` is the type of a pointer to the C function of that name.
pub struct Next<Function> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    kind: PhantomData<Function>,
}

impl<Function: Copy> Next<Function> {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()), kind: PhantomData }
    }

    /// Gives `None` until it has been looked up.
    #[inline(always)]
    pub fn known(&self) -> Option<Function> {
        let address = self.address.load(Ordering::Relaxed);
        // SAFETY: this is the address of the function that has this name, and so this type.
        (!address.is_null()).then(|| unsafe { transmute_copy(&address) })
    }

    /// Before glibc 2.34, looking a name up calls `calloc`, and does without if that fails. That call gets `None`.
    #[inline(always)]
    pub fn get(&self) -> Option<Function> {
        self.known().or_else(|| {
            look_up(self.name, &self.address);
            self.known()
        })
    }
}

#[cold]
#[inline(never)]
fn look_up(name: &CStr, address: &AtomicPtr<c_void>) {
    if !is_looking_up().replace(true) {
        // SAFETY: the name is a string.
        address.store(unsafe { dlsym(RTLD_NEXT, name.as_ptr()) }, Ordering::Relaxed);
        is_looking_up().set(false);
    }
}

/// Makes a block with the `malloc` that the program calls, which may be one of its own, and frees it.
pub fn allocate_as_the_program() {
    // SAFETY: every program has these two functions, of these types.
    unsafe {
        let malloc: unsafe extern "C" fn(usize) -> *mut u8 = transmute(dlsym(RTLD_DEFAULT, c"malloc".as_ptr()));
        let free: unsafe extern "C" fn(*mut u8) = transmute(dlsym(RTLD_DEFAULT, c"free".as_ptr()));
        free(malloc(1));
    }
}

//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning. Use it only for values that are still usable wherever a panic leaves them.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

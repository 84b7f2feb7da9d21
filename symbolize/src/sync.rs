//! Locking for the crate's caches.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a cache. A panic elsewhere leaves it incomplete at worst, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What runs inside an allocator: picks blocks, copies their stacks to a [`Channel`], and notes when they are freed.
//!
//! Both `Heap` and the preloaded library are built on this, so it uses only `core` and the C library. It takes no lock,
//! allocates nothing and cannot panic, so a signal or a `fork` may come at any point.

mod blocks;
pub mod capture;
pub mod channel;
mod countdown;
mod events;
mod os;

#[allow(unused_imports, reason = "only the preloaded library needs it")]
pub use blocks::may_be_sampled;
pub use countdown::Countdown;
pub use events::{CHANNEL, allocated, channel, freeing, moving};
pub use os::{attach_to_launcher, greet};

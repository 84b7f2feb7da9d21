//! What every other module uses: errors, notices, and a type for each kind of time, id and address.

mod address;
mod error;
mod glob;
mod heap_obstacle;
mod nearest;
mod notice;
pub(crate) mod privileges;
mod runtime;
mod sync;
pub(crate) mod text;
mod timer;
mod vocabulary;

pub(crate) use address::{Bias, ModuleAddress};
pub use error::{Error, ErrorKind, Result};
pub(crate) use glob::Glob;
pub(crate) use heap_obstacle::HeapObstacle;
pub(crate) use nearest::nearest_names;
#[cfg(feature = "html")]
pub(crate) use notice::lost_heap_cure;
pub(crate) use notice::{Notice, UnnamedCode, no_such_threads};
pub(crate) use nperf_sampler::{KernelAddress, Pid, ProcessAddress, Task, Tid, Time, nanoseconds};
pub(crate) use nperf_symbolize::{ElfAddress, FileOffset};
pub(crate) use runtime::Runtime;
pub(crate) use sync::{lock, read_lock, write_lock};
pub(crate) use timer::Timer;
pub(crate) use vocabulary::{Setting, Tuning, Vocabulary};

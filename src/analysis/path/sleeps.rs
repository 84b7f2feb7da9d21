//! Tells from the frames that a thread sleeps in what could end its wait.

use rustc_hash::FxHashMap;

use crate::analysis::roles::{Role, Roles};
use crate::profile::Ending;
use crate::profile::tables::{Tables, TraceId};

/// An earlier variant says more, and wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Call {
    /// Only a timer ends it.
    Sleep,
    Disk,
    /// A thread on this machine may end it, or the network.
    Socket,
    /// Anything may end these.
    Epoll,
    Poll,
    /// A thread ends it, or else its timeout.
    Timed,
    /// Only a thread ends it.
    Lock,
    Other,
}

/// Parts of the names of the kernel's functions.
const IN_KERNEL: [(Call, &str); 5] = [
    (Call::Sleep, "nanosleep"),
    (Call::Disk, "io_schedule folio_wait wait_on_page_ submit_bio_wait jbd2_ xlog_ balance_dirty_pages vfs_fsync"),
    (Call::Socket, "sk_wait_data sk_stream_wait inet_csk_accept inet_stream_connect udp_recvmsg udpv6_recvmsg"),
    (Call::Epoll, "ep_poll epoll_wait epoll_pwait"),
    (Call::Poll, "do_sys_poll do_select io_cqring_wait"),
];
/// Parts of the names of a library's functions. glibc has `abstimed` in those of waits without a timeout too.
const IN_LIBRARY: [(Call, &str); 5] = [
    (Call::Sleep, "nanosleep usleep"),
    (Call::Disk, "fsync fdatasync"),
    (Call::Epoll, "epoll_wait epoll_pwait EpollWait epollwait"),
    (Call::Timed, "timedwait clockwait timedlock clocklock timedjoin _timeout wait_for wait_until notetsleep"),
    (Call::Lock, "futex _lock rdlock wrlock sem_wait cond_wait barrier_wait pthread_join"),
];
/// Whole names of the C library's functions, less their prefixes.
const IN_C_LIBRARY: [(Call, &str); 2] = [
    (Call::Socket, "recv recvfrom recvmsg recvmmsg accept accept4 connect"),
    (Call::Poll, "poll ppoll select pselect"),
];
/// Parts of the names in which an executor waits for work.
const PARKING: &str = "tokio::runtime::scheduler::multi_thread::park tokio::runtime::time::Driver \
    tokio::runtime::io::driver tokio::runtime::driver:: async_io::reactor";

#[derive(Clone, Copy)]
pub(super) struct Sleep {
    pub call: Call,
    /// An executor has nothing to do.
    pub is_parked: bool,
}

impl Call {
    /// What ended a wait in it, given that no thread did.
    pub fn ending_without_thread(self) -> Option<Ending> {
        match self {
            Self::Sleep | Self::Timed => Some(Ending::Timer),
            Self::Disk => Some(Ending::Disk),
            Self::Socket => Some(Ending::Network),
            Self::Epoll | Self::Poll | Self::Lock | Self::Other => None,
        }
    }
}

pub(super) struct Sleeps<'a> {
    tables: &'a Tables,
    roles: Roles,
    known: FxHashMap<TraceId, Sleep>,
}

impl<'a> Sleeps<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self { tables, roles: Roles::new(tables), known: FxHashMap::default() }
    }

    /// Looks at the frames that the program's innermost function has called.
    pub fn of(&mut self, trace: TraceId) -> Sleep {
        let Self { tables, roles, known } = self;
        *known.entry(trace).or_insert_with(|| {
            let mut sleep = Sleep { call: Call::Other, is_parked: false };
            for id in tables.locations_of(tables.traces[trace].stack) {
                let location = &tables.locations[id];
                for frame in location.frames.iter().rev() {
                    if roles.of(location, frame) == Role::Own {
                        return sleep;
                    }
                    let name = &*tables.functions[frame.function];
                    sleep.call =
                        sleep.call.min(if tables.is_in_kernel(id) { in_kernel(name) } else { in_library(name) });
                    sleep.is_parked |= has_any(name, PARKING);
                }
            }
            sleep
        })
    }
}

fn has_any(name: &str, parts: &str) -> bool {
    parts.split(' ').any(|part| name.contains(part))
}

fn in_kernel(name: &str) -> Call {
    IN_KERNEL.iter().find(|(_, parts)| has_any(name, parts)).map_or(Call::Other, |&(call, _)| call)
}

fn in_library(name: &str) -> Call {
    let bare =
        name.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_').trim_start_matches("libc_");
    let by_name = IN_C_LIBRARY.iter().find(|(_, names)| names.split(' ').any(|known| known == bare));
    by_name.or_else(|| IN_LIBRARY.iter().find(|(_, parts)| has_any(name, parts))).map_or(Call::Other, |&(call, _)| call)
}

//! What /proc and /sys say about processes and the machine. Any process may vanish at any moment.

mod epoll;
mod machine;
mod memory;
mod read;
mod stat;
mod task;

pub use epoll::{Watched, parse_watched, watches_only_sockets};
pub use machine::{
    CpuTimes, cgroup_cpu_time, cpu_times, is_in_pid_namespace, isolated_cpus, online_cpus, parse_cpu_list,
    perf_cgroup_root, sibling_cpus, sysctl, tickless_cpus, uptime,
};
pub(crate) use machine::{cgroup_threads, monotonic_offset};
pub use memory::{BlockedAt, blocked_at, entry_point, first_environment, maps, parse_maps, parse_syscall, vdso};
pub use stat::{Stat, parse_stat, process_stat, stat};
pub(crate) use task::perf_cgroup;
pub use task::{
    Status, children, command_line, open_descriptors, parse_status, processes, resident_bytes, run_time, status,
    threads, title,
};

//! What lies where in a process's memory.

use std::{fs, io};

use super::read::read_small;
use super::stat::process_stat;
use crate::ids::{Pid, ProcessAddress, Task, Tid};
use crate::record::{FileIdentity, Mmap};
use crate::sys;

/// The `maps` file of a thread's process. The main thread's is empty once that has exited.
pub fn maps(tid: Tid) -> io::Result<Vec<u8>> {
    fs::read(format!("/proc/{tid}/maps"))
}

/// The executable mappings in a `maps` file.
pub fn parse_maps(text: &[u8]) -> impl Iterator<Item = Mmap<'_>> {
    text.split(|&byte| byte == b'\n').filter_map(parse_executable_mapping)
}

/// A line reads `START-END ACCESS OFFSET DEVICE INODE PATH`, and the path may hold spaces.
fn parse_executable_mapping(line: &[u8]) -> Option<Mmap<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next_field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = next_field()?.split_once('-')?;
    if !next_field()?.contains('x') {
        return None;
    }
    let offset = hex(next_field()?)?;
    let _device = next_field()?;
    let inode = next_field()?.parse().ok()?;
    Some(Mmap {
        start: ProcessAddress(hex(start)?),
        len: hex(end)?.checked_sub(hex(start)?)?,
        offset,
        identity: FileIdentity::Inode(inode),
        generation: 0,
        path: fields.next().unwrap_or_default().trim_ascii_start(),
    })
}

/// Where a process's main program has its entry point.
pub fn entry_point(tid: Tid) -> Option<ProcessAddress> {
    let auxv = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let words: Vec<_> = auxv.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
    let [_, entry] = words.as_chunks().0.iter().find(|&&[key, _]| key == libc::AT_ENTRY)?;
    Some(ProcessAddress(*entry))
}

/// The user registers that /proc shows of a thread that is asleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedAt {
    /// The program counter.
    pub pc: ProcessAddress,
    /// The stack pointer.
    pub sp: ProcessAddress,
    /// The six that hold a system call's arguments, if it is in one.
    pub arguments: Option<[u64; 6]>,
}

/// Where a thread is asleep. Gives `None` if it is running or runnable.
pub fn blocked_at(Task { pid, tid }: Task) -> io::Result<Option<BlockedAt>> {
    read_small(format!("/proc/{pid}/task/{tid}/syscall"), &mut [0; 256]).map(parse_syscall)
}

/// A `syscall` file has the number of the call, its arguments if there is one, the stack pointer and the program counter.
pub fn parse_syscall(text: &[u8]) -> Option<BlockedAt> {
    let words = str::from_utf8(text).ok()?.split_whitespace().skip(1);
    let values =
        words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect::<Option<Vec<_>>>()?;
    let [ref arguments @ .., sp, pc] = values[..] else { return None };
    let arguments = arguments.try_into().ok();
    (pc != 0).then_some(BlockedAt { pc: ProcessAddress(pc), sp: ProcessAddress(sp), arguments })
}

/// This process's environment as the kernel gave it, with a NUL after each variable.
pub fn first_environment() -> Option<Vec<u8>> {
    // A process with capabilities may not open its own `environ`, but `stat` says where that is.
    let place = process_stat(Pid::own())?.environment;
    let mut bytes = vec![0; place.end.0.checked_sub(place.start.0)? as usize];
    sys::read_memory(Pid::own().main_thread(), place.start, &mut bytes).ok()?;
    Some(bytes)
}

/// A copy of this process's vdso, which is the same for all 64-bit processes.
pub fn vdso() -> Option<Vec<u8>> {
    let maps = fs::read("/proc/thread-self/maps").ok()?;
    let vdso = parse_maps(&maps).find(|map| map.path == b"[vdso]")?;
    // SAFETY: the kernel maps the vdso readable and never changes it, and libc would crash if it were unmapped.
    Some(unsafe { std::slice::from_raw_parts(vdso.start.0 as *const u8, vdso.len as usize) }.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_give_only_code_and_keep_spaces_in_paths() {
        let text =
            b"1000-3000 r-xp 00002000 fe:00 42    /my app (deleted)\n3000-4000 rw-p 0 0:0 0\n5000-6000 rwxp 0 0:0 0 \n";
        let maps: Vec<_> = parse_maps(text).map(|map| (map.start.0, map.len, map.offset, map.path)).collect();
        assert_eq!(maps, [(0x1000, 0x2000, 0x2000, &b"/my app (deleted)"[..]), (0x5000, 0x1000, 0, b"")]);
    }
}

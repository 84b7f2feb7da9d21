//! Tells a program's own frames from those of the libraries and runtimes that it stands on, by their names and files.

use crate::profile::tables::{Frame, FunctionId, Location, Module, ModuleId, ModuleKind, Table, Tables};

/// A later variant says less about the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Own,
    /// The kernel, the C library, a standard library or a runtime. It tells what the program asked for, unless it only
    /// calls the program back.
    Library,
    /// It starts a thread or hands a call on, and tells nothing wherever it stands.
    Scaffolding,
}

/// Whole names, and the beginnings of names, with spaces between them.
const SCAFFOLDING_NAMES: &str = "_start _start_c start_thread thread_start clone clone3 libc_start_main_stage2 \
    execute_native_thread_routine runtime.goexit runtime.main runtime.mstart runtime.mstart0 runtime.mstart1 \
    runtime.rt0_go runtime.systemstack";
const SCAFFOLDING_PREFIXES: &str = "__libc_start_ __clone __GI___clone __rust_try __rust_begin_short_backtrace \
    core::ops::function:: core::iter:: core::pin:: core::future:: core::panic::unwind_safe:: std::rt:: \
    std::panicking::try std::panicking::catch_unwind std::panic::catch_unwind std::sys::backtrace:: \
    std::sys_common::backtrace:: std::thread::local:: std::thread::Builder:: std::thread::builder:: \
    std::thread::lifecycle:: std::sys::pal::unix::thread::Thread::new std::sys::thread::unix::Thread::new \
    std::sys::pal::unix::thread::Thread>::new std::sys::thread::unix::Thread>::new \
    std::sys::unix::thread::Thread::new tokio::runtime::task::raw:: tokio::runtime::task::harness:: \
    tokio::runtime::task::core:: tokio::runtime::task::UnownedTask tokio::runtime::task::LocalNotified \
    tokio::runtime::context:: tokio::runtime::coop:: tokio::task::coop:: tokio::runtime::blocking::task:: tokio::loom:: \
    futures_util::future:: rayon_core::job:: rayon_core::unwind:: rayon::iter:: tracing::instrument:: nperf::instrument:: \
    std::__invoke std::_Function_handler std::thread::_Invoker std::thread::_State_impl std::__1::__invoke \
    std::__1::__thread_proxy";

/// These find the C library in a static program too. Names that a program may well have itself, like `poll`, are left out.
const LIBRARY_NAMES: &str = "syscall epoll_wait epoll_pwait ppoll nanosleep clock_nanosleep usleep recvfrom recvmsg \
    sem_wait waitpid fsync fdatasync time.Sleep";
const LIBRARY_PREFIXES: &str = "std:: core:: alloc:: hashbrown:: __rust tokio:: tokio_util:: mio:: futures:: \
    futures_core:: futures_util:: futures_executor:: futures_channel:: async_std:: async_executor:: async_task:: \
    async_io:: rayon:: rayon_core:: crossbeam_ parking_lot lock_api:: __gnu_cxx:: __gthread_ __cxa_ boost::asio:: \
    boost::context:: __libc_ __GI_ __futex_ __pthread_ ___pthread_ pthread_ __lll_ __syscall __timedwait _dl_ runtime. \
    runtime/ internal/ sync. syscall. os. io. bufio. net. net/http. java. jdk. sun. Ljava/ Ljdk/ Lsun/";
/// A stub that leads to a shared library, and the mark of a kernel frame in folded text.
const LIBRARY_SUFFIXES: [&str; 2] = ["@plt", "_[k]"];
/// The beginnings of the files' names.
const SYSTEM_LIBRARIES: &str = "libc.so libc-2. libc.musl libm.so libm-2. libpthread librt. libdl. libgcc_s. libstdc++. \
    libc++. libc++abi. libstd- ld-linux ld-musl ld-2. [vdso]";

/// The role of each frame of a profile.
pub(crate) struct Roles {
    by_name: Table<FunctionId, Role>,
    by_module: Table<ModuleId, Role>,
}

impl Roles {
    pub fn new(tables: &Tables) -> Self {
        let rules = Rules::new();
        Self {
            by_name: tables.functions.map(|name| rules.role_of_name(name)),
            by_module: tables.modules.map(role_of_module),
        }
    }

    pub fn of(&self, location: &Location, frame: &Frame) -> Role {
        self.by_name[frame.function].max(self.by_module[location.module])
    }
}

fn role_of_module(module: &Module) -> Role {
    let is_system_library = SYSTEM_LIBRARIES.split(' ').any(|start| module.file_name().starts_with(start));
    if module.kind == ModuleKind::Kernel || is_system_library { Role::Library } else { Role::Own }
}

/// The lists, split once for all names.
struct Rules([(Role, Vec<&'static str>, Vec<&'static str>); 2]);

impl Rules {
    fn new() -> Self {
        let words = |list: &'static str| list.split(' ').collect();
        Self([
            (Role::Scaffolding, words(SCAFFOLDING_NAMES), words(SCAFFOLDING_PREFIXES)),
            (Role::Library, words(LIBRARY_NAMES), words(LIBRARY_PREFIXES)),
        ])
    }

    fn role_of_name(&self, name: &str) -> Role {
        match name.strip_prefix('<') {
            _ if LIBRARY_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) => Role::Library,
            Some(method) => self.role_of_method(method),
            None => self.role_of_path(name),
        }
    }

    fn role_of_path(&self, path: &str) -> Role {
        for (role, names, prefixes) in &self.0 {
            if names.contains(&path) || prefixes.iter().any(|prefix| path.starts_with(prefix)) {
                return *role;
            }
        }
        Role::Own
    }

    /// For what follows the `<` of Rust's `<Type as Trait>::method`. It is the program's if either of the two is.
    fn role_of_method(&self, method: &str) -> Role {
        let of_type = path_of_type(method).map_or(Role::Library, |path| self.role_of_path(path));
        let Some(trait_) = trait_of(method) else { return of_type };
        match (of_type, self.role_of_path(trait_)) {
            // The compiler's shim for a closure, which may have the closure inlined.
            (Role::Own, _) if trait_.starts_with("core::ops::function::") => Role::Library,
            (Role::Own, _) | (_, Role::Own) => Role::Own,
            (of_type, of_trait) => of_type.max(of_trait),
        }
    }
}

/// The text from the path of the type on. A primitive type or a type parameter has none.
fn path_of_type(text: &str) -> Option<&str> {
    let mut text = text.trim_start_matches(['<', '&', '*', '[', '(']);
    for keyword in ["mut ", "const ", "dyn "] {
        text = text.strip_prefix(keyword).unwrap_or(text);
    }
    let after_first_word = text.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
    after_first_word.starts_with("::").then_some(text)
}

/// The text from the path of the trait on.
fn trait_of(method: &str) -> Option<&str> {
    let mut depth: usize = 0;
    for (at, letter) in method.char_indices() {
        match letter {
            '<' => depth += 1,
            '>' if !method[..at].ends_with('-') => depth = depth.checked_sub(1)?,
            ' ' if depth == 0 && method[at..].starts_with(" as ") => return Some(&method[at + " as ".len()..]),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_the_programs_if_its_type_or_its_trait_is() {
        let rules = Rules::new();
        for (name, role) in [
            ("bank::replay::{{closure}}", Role::Own),
            ("<bank::Blocks as core::iter::traits::iterator::Iterator>::next", Role::Own),
            ("<alloc::vec::Vec<T> as bank::Encode>::encode", Role::Own),
            ("<&mut bank::Writer<fn() -> u8> as std::io::Write>::flush", Role::Own),
            ("<bank::Ledger>::commit", Role::Own),
            ("corelib::run", Role::Own),
            ("poll", Role::Own),
            ("__wt_cursor_next", Role::Own),
            ("<alloc::vec::Vec<bank::Block> as core::clone::Clone>::clone", Role::Library),
            ("<alloc::vec::Vec<<T as bank::Keyed>::Key>>::push", Role::Library),
            ("<bank::run::{closure#0} as core::ops::function::FnOnce<()>>::call_once", Role::Library),
            ("<[u8]>::sort", Role::Library),
            ("std::thread::sleep", Role::Library),
            ("memcpy@plt", Role::Library),
            ("runtime.mallocgc", Role::Library),
            ("<F as core::future::into_future::IntoFuture>::into_future", Role::Scaffolding),
            ("<alloc::boxed::Box<F,A> as core::ops::function::FnOnce<Args>>::call_once", Role::Scaffolding),
            ("<tokio::runtime::task::core::Core<bank::run::{closure#0}, S>>::poll", Role::Scaffolding),
            ("<std::sys::thread::unix::Thread>::new::thread_start", Role::Scaffolding),
            ("start_thread", Role::Scaffolding),
        ] {
            assert_eq!(rules.role_of_name(name), role, "{name}");
        }
    }
}

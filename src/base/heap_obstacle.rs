//! Why a program's allocations are not sampled, and what helps.

const USE_HEAP: &str = "make `nperf::Heap` its global allocator, and call `nperf::expose()`";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HeapObstacle {
    // A launched program.
    Static,
    Privileged,
    NotPreloaded,
    /// With its name, if it is a known one.
    OwnAllocator(Option<&'static str>),
    AllocatorLibrary(&'static str),
    Go,

    // A process that was running.
    NotExposed,
    NoHeap,
    Busy,
    Denied,
    Unreadable(String),
}

impl HeapObstacle {
    /// A sentence about the program of that name.
    pub fn cause(&self, program: &str) -> String {
        let why = match self {
            Self::OwnAllocator(name) => {
                let name = name.unwrap_or("a `malloc`");
                return format!("{program} has {name} built in, and all that it allocates from that is missing");
            }
            Self::AllocatorLibrary(name) => {
                return format!(
                    "{program} loads {name}, and what it gets from that by `new` or by its own calls is missing"
                );
            }
            Self::Go => return format!("{program} is written in Go, and all but what its C code allocates is missing"),
            Self::Static => "it is linked statically, so nothing can be preloaded",
            Self::Privileged => "it is set-uid or has file capabilities, so nothing can be preloaded",
            Self::NotPreloaded => "it is set-uid, or was started as another user or without nperf's environment",
            Self::NotExposed => "a running process shows them only if it uses `nperf::Heap` and has called `expose`",
            Self::NoHeap => "its global allocator is not `nperf::Heap`",
            Self::Busy => "another profiler samples them, or did until 5 s ago",
            Self::Denied => "this user may not open its memory",
            Self::Unreadable(why) => why,
        };
        format!("cannot sample the allocations of {program}: {why}")
    }

    pub fn cure(&self) -> String {
        match self {
            Self::Static => format!("link it dynamically; in Rust, {USE_HEAP}"),
            Self::Privileged => "launch it as the user that owns it, or launch a copy without those rights".into(),
            Self::NotPreloaded => {
                "launch it directly, as the user it runs as; it needs LD_PRELOAD and NPERF_HEAP".into()
            }
            Self::OwnAllocator(_) => "in Rust, wrap that allocator in `nperf::Heap` and call `nperf::expose()`; \
                or build the program with the system's allocator"
                .into(),
            Self::AllocatorLibrary(_) => "unless it calls only `malloc`, run it without that library".into(),
            Self::Go => "Go's own `runtime/pprof` has its heap".into(),
            Self::NotExposed => format!("launch it under nperf instead; or in Rust, {USE_HEAP}"),
            Self::NoHeap => {
                "add `#[global_allocator] static HEAP: nperf::Heap<System> = nperf::Heap::new(System);`".into()
            }
            Self::Busy => "end the other one first".into(),
            Self::Denied => "record as its user, or as root".into(),
            Self::Unreadable(_) => "check that it links this release of nperf, and leaves its descriptors open".into(),
        }
    }
}

//! The runtimes that generate code, and how to have each one tell a profiler about it.

use nperf_sampler::Pid;

/// A program that generates code as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runtime {
    Jvm,
    Node,
    Deno,
    DotNet,
    Beam,
    Ruby,
    Julia,
    Wasmtime,
    PostgresJit,
}

impl Runtime {
    /// The runtime that a mapped file gives away.
    pub fn of_file(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let is_library = name.starts_with("lib");
        Some(match name.split(|letter| letter == '.' || (letter == '-' && is_library)).next()? {
            "libjvm" => Self::Jvm,
            "node" | "nodejs" | "libnode" => Self::Node,
            "deno" => Self::Deno,
            "libcoreclr" => Self::DotNet,
            "beam" => Self::Beam,
            "ruby" | "libruby" => Self::Ruby,
            "libjulia" => Self::Julia,
            "wasmtime" | "libwasmtime" => Self::Wasmtime,
            "llvmjit" => Self::PostgresJit,
            _ => return None,
        })
    }

    /// How to have it say what its code is called. `running` is its process, unless that has exited.
    pub fn naming_recipe(self, running: Option<Pid>) -> String {
        match (self, running) {
            (Self::Jvm, Some(pid)) => {
                return format!("run `jcmd {pid} Compiler.perfmap` as its user, before the next recording ends");
            }
            (Self::Jvm, None) => "start java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
            (Self::Node, _) => "start node with --perf-basic-prof",
            (Self::Deno, _) => "start deno with --v8-flags=--perf-basic-prof",
            (Self::DotNet, _) => "start it with DOTNET_PerfMapEnabled=1",
            (Self::Beam, _) => "start erl with +JPperf true",
            (Self::Ruby, _) => "start ruby with --yjit-perf",
            (Self::Julia, _) => "start julia with ENABLE_JITPROFILING=1",
            (Self::Wasmtime, _) => "run wasmtime with --profile=perfmap",
            (Self::PostgresJit, _) => "set jit_profiling_support = on in PostgreSQL",
        }
        .into()
    }

    /// How to have its code keep frame pointers, if it has a switch for that.
    pub fn frame_pointer_recipe(self) -> Option<&'static str> {
        match self {
            Self::Jvm => Some("start java with -XX:+PreserveFramePointer"),
            Self::Beam => Some("start erl with +JPperf true"),
            Self::Ruby => Some("start ruby with --yjit-perf"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Runtime;

    #[test]
    fn a_runtime_is_told_by_a_whole_file_name() {
        for (path, expected) in [
            ("/usr/lib/jvm/java-17/lib/server/libjvm.so", Some(Runtime::Jvm)),
            ("/usr/lib/libnode.so.108", Some(Runtime::Node)),
            ("/usr/lib/libruby-3.1.so.3.1.2", Some(Runtime::Ruby)),
            ("/opt/node/bin/validator", None),
            ("/usr/bin/node-template", None),
        ] {
            assert_eq!(Runtime::of_file(path), expected, "{path}");
        }
    }
}

//! The library inside a host. Each test profiles this process, so they take turns.

use std::hint::black_box;
use std::pin::pin;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nperf::{ErrorKind, Profile, Profiler, Stack, State};
use nperf_sampler::{Pid, Task, Tid, procfs, sys};

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Makes functions that each use that many milliseconds of CPU time. Their code differs, so that none are merged.
macro_rules! spenders {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name(milliseconds: u64) {
            let end = cpu_time() + ms(milliseconds);
            while cpu_time() < end {
                for _ in 0..5000 {
                    black_box(stringify!($name));
                }
            }
        }
    )*};
}
spenders!(alpha beta gamma);

fn runs(stack: &Stack<'_>, function: &str) -> bool {
    stack.frames().any(|frame| frame.function().strip_prefix("library::") == Some(function))
}

/// In milliseconds.
fn time_where(profile: &Profile, keep: impl Fn(&Stack<'_>) -> bool) -> f64 {
    profile.stacks().filter(|stack| keep(stack)).map(|stack| stack.weight()).sum::<u64>() as f64 / 1e6
}

fn time_in(profile: &Profile, function: &str) -> f64 {
    time_where(profile, |stack| runs(stack, function) && stack.state().is_on_cpu())
}

#[track_caller]
fn assert_near(measured: f64, truth: f64) {
    assert!((measured - truth).abs() <= 5.0 + truth * 0.2, "measured {measured:.1} ms, and the truth is {truth} ± 20%");
}

#[track_caller]
fn assert_labelled(profile: &Profile, function: &str, spans: &[&str]) {
    let all = time_in(profile, function);
    let labelled = time_where(profile, |stack| runs(stack, function) && stack.spans().eq(spans.iter().rev().copied()));
    assert!(all > 0.0 && labelled >= 0.97 * all, "{labelled} of {all} ms in {function} are in {spans:?}");
}

/// Hosts keep these in shared state and pass them between threads.
const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Profiler, Profile, nperf::Filter, nperf::Error)>();
};

#[test]
fn a_snapshot_holds_what_came_before_and_the_profilers_threads_are_left_out() {
    let _turn = turn();
    let profiler = Profiler::builder().start().unwrap();
    alpha(200);
    let early = profiler.snapshot().unwrap();
    thread::spawn(|| beta(200)).join().unwrap();
    assert!(profiler.is_running());
    let all = profiler.stop().unwrap();
    assert_near(time_in(&early, "alpha"), 200.0);
    assert_eq!(time_in(&early, "beta"), 0.0);
    assert_near(time_in(&all, "alpha") + time_in(&all, "beta"), 400.0);
    assert!(all.stacks().all(|stack| !stack.thread_name().starts_with("nperf")));
    assert!(time_where(&all, |stack| stack.is_truncated()) < 10.0);
}

#[test]
fn spans_nest_and_survive_being_dropped_out_of_order() {
    let _turn = turn();
    let profiler = Profiler::builder().start().unwrap();
    for _ in 0..30 {
        let outer = nperf::span("outer");
        let inner = nperf::span("inner");
        alpha(3);
        drop(outer);
        beta(3);
        drop(inner);
        gamma(3);
    }
    let profile = profiler.stop().unwrap();
    assert_labelled(&profile, "alpha", &["outer", "inner"]);
    assert_labelled(&profile, "beta", &["inner"]);
    assert_labelled(&profile, "gamma", &[]);
}

#[test]
fn a_flood_of_spans_never_gives_a_sample_the_wrong_one() {
    let _turn = turn();
    let profiler = Profiler::builder().start().unwrap();
    for _ in 0..30 {
        for _ in 0..20_000 {
            drop(nperf::span("flood"));
        }
        let _span = nperf::span("calm");
        alpha(3);
    }
    let profile = profiler.stop().unwrap();
    let wrong = time_where(&profile, |stack| runs(stack, "alpha") && stack.spans().any(|span| span != "calm"));
    let bare = time_where(&profile, |stack| runs(stack, "alpha") && stack.spans().next().is_none());
    assert!(time_in(&profile, "alpha") > 45.0, "half of the calm stretches or more have no sample");
    assert_eq!(wrong, 0.0);
    assert!(bare == 0.0 || profile.warnings().any(|warning| warning.contains("spans")));
}

#[test]
fn a_slow_span_gets_only_its_own_samples_and_its_waits() {
    let _turn = turn();
    let (hand_over, caught) = channel();
    let callback = move |profile| hand_over.send((thread::current().id(), profile)).unwrap();
    let profiler = Profiler::builder().off_cpu(true).on_slow_span("block", ms(400), callback).start().unwrap();
    let bystander = thread::spawn(|| gamma(300));
    for is_slow in [false, true, false] {
        let _span = nperf::span("block");
        alpha(10);
        if is_slow {
            beta(200);
            thread::sleep(ms(300));
        }
    }
    bystander.join().unwrap();
    drop(profiler);
    let caught: Vec<_> = caught.try_iter().collect();
    let [(callback_thread, profile)] = &caught[..] else { panic!("{} slow spans were caught", caught.len()) };
    assert_ne!(*callback_thread, thread::current().id());
    assert_near(time_in(profile, "alpha"), 10.0);
    assert_near(time_in(profile, "beta"), 200.0);
    assert_near(time_where(profile, |stack| stack.state() == State::Blocked), 300.0);
    assert_eq!(time_in(profile, "gamma"), 0.0);
}

#[test]
fn a_future_keeps_its_span_across_threads() {
    let _turn = turn();
    let (hand_over, caught) = channel();
    let builder = Profiler::builder().on_slow_span("task", ms(50), move |profile| hand_over.send(profile).unwrap());
    let profiler = builder.start().unwrap();
    let mut polls = 0;
    let ready_at_third_poll = std::future::poll_fn(|_| {
        alpha(60);
        polls += 1;
        if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
    });
    let mut task = pin!(nperf::spanned("task", ready_at_third_poll));
    for _ in 0..3 {
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                beta(30);
            });
        });
    }
    let profile = profiler.stop().unwrap();
    assert_labelled(&profile, "alpha", &["task"]);
    assert_labelled(&profile, "beta", &[]);
    let slow = caught.recv().unwrap();
    assert_near(time_in(&slow, "alpha"), 180.0);
    assert_eq!(time_in(&slow, "beta"), 0.0);
}

#[cfg(feature = "tracing")]
#[test]
fn tracing_spans_label_samples() {
    use tracing_subscriber::prelude::*;
    let _turn = turn();
    let _subscriber = tracing_subscriber::registry().with(nperf::SpanLayer::new()).set_default();
    let (hand_over, caught) = channel();
    let builder = Profiler::builder().on_slow_span("inner", ms(50), move |profile| hand_over.send(profile).unwrap());
    let profiler = builder.start().unwrap();
    tracing::info_span!("outer")
        .in_scope(|| tracing::info_span!("inner", kind = "a", height = 20, size = 3).in_scope(|| alpha(100)));
    beta(50);
    let profile = profiler.stop().unwrap();
    assert_labelled(&profile, "alpha", &["outer", "inner"]);
    assert_labelled(&profile, "beta", &[]);
    assert_near(time_in(&caught.recv().unwrap(), "alpha"), 100.0);
    assert_eq!(profile.span_instances().map(|instance| instance.value()).collect::<Vec<_>>(), [None, Some(20)]);
}

#[test]
fn callbacks_that_panic_or_hang_cost_only_a_warning() {
    let _turn = turn();
    let (release, held) = channel::<()>();
    let profiler = Profiler::builder()
        .on_slow_span("panics", ms(1), |_| std::panic::resume_unwind(Box::new("on purpose")))
        .on_slow_span("hangs", ms(1), move |_| held.recv().unwrap_or_default())
        .start()
        .unwrap();
    for name in ["panics"].into_iter().chain(["hangs"; 100]) {
        let _span = nperf::span(name);
        alpha(2);
    }
    let profile = profiler.stop().unwrap();
    assert_near(time_in(&profile, "alpha"), 210.0);
    let warnings = profile.warnings().collect::<Vec<_>>().join("\n");
    assert!(["panicked", "still running", "dropped while"].iter().all(|words| warnings.contains(words)), "{warnings}");
    drop(release);
    while !own_threads().is_empty() {
        thread::sleep(ms(5));
    }
}

#[test]
fn a_history_keeps_only_its_last_stretch_beside_a_profiler_that_keeps_all() {
    let _turn = turn();
    let short = Profiler::builder().history(ms(300)).start().unwrap();
    let long = Profiler::builder().start().unwrap();
    alpha(300);
    beta(400);
    let short = short.stop().unwrap();
    let long = long.stop().unwrap();
    assert!(time_in(&short, "alpha") == 0.0 && (50.0..=305.0).contains(&time_in(&short, "beta")));
    assert_near(time_in(&long, "alpha"), 300.0);
    assert!(long.stacks().all(|stack| !stack.thread_name().starts_with("nperf")));
}

fn own_threads() -> Vec<Tid> {
    let is_own =
        |&task: &Task| procfs::stat(task).is_some_and(|stat| stat.name.starts_with(b"nperf:") && !stat.is_exiting());
    procfs::threads(Pid::own()).into_iter().filter(is_own).map(|task| task.tid).collect()
}

fn descriptors() -> Vec<i32> {
    let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
    entries.map(|entry| entry.file_name().to_str().unwrap().parse().unwrap()).collect()
}

/// What a profiler could leave behind in this process.
#[derive(Debug, PartialEq)]
struct Footprint {
    descriptors: usize,
    /// Those of files and of rings.
    mappings: usize,
    threads: Vec<Tid>,
    signal_handlers: String,
}

fn footprint() -> Footprint {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    Footprint {
        descriptors: descriptors().len(),
        mappings: maps.lines().filter(|line| line.contains('/') || line.contains("perf")).count(),
        threads: own_threads(),
        signal_handlers: status.lines().find(|line| line.starts_with("SigCgt")).unwrap().into(),
    }
}

#[test]
fn nothing_is_left_after_a_hundred_restarts() {
    let _turn = turn();
    let before = footprint();
    for round in 0..100 {
        let profiler =
            Profiler::builder().off_cpu(round % 3 == 0).on_slow_span("never", ms(1000), drop).start().unwrap();
        alpha(2);
        if round % 25 == 0 {
            profiler.stop().unwrap();
        }
    }
    assert_eq!(footprint(), before);
}

#[test]
fn its_threads_inherit_neither_pin_nor_priority_and_its_descriptors_close_on_exec() {
    let _turn = turn();
    let cpus = sys::affinity(sys::thread_id()).unwrap();
    let earlier = descriptors();
    assert!(cpus.len() >= 2, "this test needs two CPUs");
    let host = move || {
        sys::set_affinity(sys::thread_id(), &cpus[..1]).unwrap();
        // SAFETY: the pointer is to a live `sched_param`, which starts with the priority. Only root succeeds.
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &[1i32; 16]) };
        let profiler = Profiler::builder().on_slow_span("never", ms(1000), drop).start().unwrap();
        thread::sleep(ms(200));
        assert_eq!(own_threads().len(), 4);
        for tid in own_threads() {
            assert!(!sys::affinity(tid).unwrap().contains(&cpus[0]));
            // SAFETY: the call takes no pointer.
            assert_eq!(unsafe { libc::syscall(libc::SYS_sched_getscheduler, tid.0) }, i64::from(libc::SCHED_OTHER));
        }
        let mut opened = descriptors();
        opened.retain(|descriptor| !earlier.contains(descriptor));
        assert!(!opened.is_empty(), "the profiler has no descriptors");
        for descriptor in opened {
            // SAFETY: the call takes no pointer. One that has been closed meanwhile gives -1, which has the flag.
            assert_ne!(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } & libc::FD_CLOEXEC, 0);
        }
        drop(profiler);
    };
    thread::spawn(host).join().unwrap();
}

#[test]
fn a_forked_child_can_drop_its_copy_and_the_parent_samples_on() {
    let _turn = turn();
    let profiler = Profiler::builder().on_slow_span("block", ms(1), drop).start().unwrap();
    // SAFETY: the child allocates, which the C library allows after `fork`, takes no other lock, and leaves by `_exit`.
    let status = unsafe {
        let child = libc::fork();
        let mut status = -1;
        if child == 0 {
            let span = nperf::span("block");
            gamma(30);
            drop(span);
            let is_inert = profiler.snapshot().is_err() && !profiler.is_running();
            drop(profiler);
            libc::_exit(if is_inert { 0 } else { 1 });
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    alpha(100);
    let profile = profiler.stop().unwrap();
    assert_eq!(status, 0);
    assert_eq!(time_in(&profile, "gamma"), 0.0);
    assert_near(time_in(&profile, "alpha"), 100.0);
}

#[test]
fn seccomp_is_named_when_it_forbids_sampling() {
    let _turn = turn();
    let sandboxed = || {
        let step = |code: u32, skip, k| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_perf_event_open as u32),
            step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
        // SAFETY: the program and its steps outlive the call, and the filter binds only this thread and its offspring.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        }
        Profiler::builder().start().unwrap_err()
    };
    let error = thread::spawn(sandboxed).join().unwrap();
    assert!(error.kind() == ErrorKind::PermissionDenied && error.to_string().contains("seccomp"), "{error}");
}

#[test]
fn another_process_is_sampled_until_it_exits() {
    let _turn = turn();
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"]);
    let (profiler, mut child) = Profiler::builder().spawn(command).unwrap();
    child.wait().unwrap();
    let start = Instant::now();
    while profiler.is_running() {
        assert!(start.elapsed() < ms(20_000));
        thread::sleep(ms(10));
    }
    let snapshot = profiler.snapshot().unwrap();
    let profile = profiler.stop().unwrap();
    assert!(profile.sample_count() > 20 && profile.sample_count() == snapshot.sample_count());
    assert!(profile.stacks().all(|stack| stack.pid() == child.id()));
}

#[test]
fn a_slow_span_that_only_waited_says_so() {
    let _turn = turn();
    let (send, profiles) = channel();
    let profiler = Profiler::builder().on_slow_span("block", ms(50), move |profile| send.send(profile).unwrap());
    let profiler = profiler.start().unwrap();
    for work in [|| thread::sleep(ms(100)), || alpha(100)] {
        let _span = nperf::span("block");
        work();
    }
    profiler.stop().unwrap();
    let says_so = |profile: Profile| profile.warnings().any(|warning| warning.contains("off_cpu(true)"));
    assert_eq!(profiles.try_iter().map(says_so).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn two_profilers_leave_each_others_threads_where_they_are() {
    let _turn = turn();
    let [first, second, ..] = sys::affinity(sys::thread_id()).unwrap()[..] else { panic!("this test needs two CPUs") };
    let start = |cpu| Profiler::builder().own_cpus([cpu]).on_slow_span("none", ms(1), drop).start().unwrap();
    let profilers = [start(first), start(second)];
    for profiler in &profilers {
        profiler.snapshot().unwrap();
    }
    let places: Vec<_> = own_threads().into_iter().map(|tid| sys::affinity(tid).unwrap()).collect();
    let on = |cpu| places.iter().filter(|cpus| **cpus == [cpu]).count();
    assert_eq!((on(first), on(second)), (4, 4), "{places:?}");
}

/// Polls a future on this thread, which sleeps while it is pending.
fn block_on(future: impl Future<Output = ()>) {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        thread::park();
    }
}

/// Is pending until another thread has done the work.
async fn elsewhere(work: fn()) {
    let (done, is_done) = channel();
    let mut done = Some(done);
    let poll = |context: &mut Context<'_>| {
        if let Some(done) = done.take() {
            let waker = context.waker().clone();
            let run = move || {
                work();
                done.send(()).unwrap();
                waker.wake();
            };
            thread::Builder::new().name("verifier".into()).spawn(run).unwrap();
        }
        if is_done.try_recv().is_ok() { Poll::Ready(()) } else { Poll::Pending }
    };
    std::future::poll_fn(poll).await;
}

#[test]
fn with_wakers_a_slow_span_gets_its_critical_path_and_its_value() {
    let _turn = turn();
    let (hand_over, caught) = channel();
    let callback = move |profile| hand_over.send(profile).unwrap();
    let profiler =
        Profiler::builder().wakers(true).history(ms(5000)).on_slow_span("block", ms(150), callback).start().unwrap();
    drop(nperf::span_with("block", 1));
    block_on(nperf::spanned_with("block", 2, async {
        alpha(30);
        nperf::spanned("verify", elsewhere(|| beta(200))).await;
    }));
    let all = profiler.stop().unwrap();
    let instances = |profile: &Profile| {
        profile.span_instances().map(|one| (one.name().to_owned(), one.value())).collect::<Vec<_>>()
    };
    let block = |height| ("block".to_owned(), Some(height));
    assert_eq!(instances(&all), [block(1), block(2), ("verify".to_owned(), None)]);

    let path = caught.recv().unwrap();
    assert_eq!(instances(&path), [block(2)]);
    let length = path.span_instances().next().unwrap().duration();
    assert_eq!(u128::from(path.stacks().map(|stack| stack.weight()).sum::<u64>()), length.as_nanos());
    assert_near(time_in(&path, "alpha"), 30.0);
    let is_awaited = |stack: &Stack<'_>| stack.frames().any(|frame| frame.function() == "[waiting for verifier]");
    assert_near(
        time_where(&path, |stack| runs(stack, "beta") && is_awaited(stack) && stack.state().is_on_cpu()),
        200.0,
    );
    assert_labelled(&path, "beta", &["block", "verify"]);
}

//! The agent's loop: waits for the targets, records them, and tends the folder.

use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nperf_sampler::sys;

use super::flags::AgentArgs;
use super::lookout::{Found, Lookout};
use super::messages::Messages;
use super::shift::{Orders, Shift};
use crate::archive::Folder;
use crate::archive::push::{CREDENTIALS_VARIABLE, Pusher};
use crate::base::Time;
use crate::cli::os::Signals;
use crate::cli::recording::child::{exit_like, has_exited, terminate, wait_for_exit};
use crate::cli::ui::Console;
use crate::profiler::options::Options;
use crate::{ErrorKind, Profiler, Result};

/// How often it looks for its targets while it has none, and for more of them while it records.
const WAITING_INTERVAL: Duration = Duration::from_millis(100);
const RECORDING_INTERVAL: Duration = Duration::from_secs(2);
/// How long it leaves a target alone that could not be recorded.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn run(args: AgentArgs, console: Console) -> Result<ExitCode> {
    let builder = args.builder(console)?;
    let destination = args.destination(&args.service(&builder), console)?;
    let signals = Signals::install()?;
    let (messages, messenger) = Messages::new(&signals, console);
    let folder = Arc::new(Folder::open(&args.dir, args.limits(), messenger)?);
    let pusher = destination.map(|destination| Pusher::start(folder.clone(), destination)).transpose()?;

    let mut options = builder.options;
    let mut agent = Agent {
        deadline: options.duration.take().map_or(Time::MAX, |duration| sys::now() + options.delay + duration),
        lookout: Lookout::new(options.targets.clone()),
        own_cpus: sys::affinity(sys::thread_id()).unwrap_or_default(),
        args: &args,
        options,
        console,
        signals,
        messages,
        folder,
        pusher,
        shift: None,
        child: None,
        next_attempt: None,
    };
    let recorded = agent.record();
    agent.end(recorded)
}

struct Agent<'a> {
    args: &'a AgentArgs,
    options: Options,
    console: Console,
    signals: Signals,
    messages: Messages,
    folder: Arc<Folder>,
    pusher: Option<Pusher>,
    lookout: Lookout,
    deadline: Time,
    /// Those that it was started on. A recording narrows them, to keep off its targets' own.
    own_cpus: Vec<u32>,
    shift: Option<Shift>,
    child: Option<Child>,
    /// No shift begins before this. `None` until one has begun.
    next_attempt: Option<Time>,
}

impl Agent<'_> {
    /// Returns when it is told to stop, or its targets are gone for good.
    fn record(&mut self) -> Result<()> {
        let mut has_said_it_waits = false;
        while !self.signals.take_stop() && sys::now() < self.deadline && !self.child.as_ref().is_some_and(has_exited) {
            if let Some(ended) = self.shift.take_if(|shift| !shift.is_running()) {
                self.end_shift(ended, Time::MAX)?;
                if self.lookout.description().is_none() {
                    if self.child.is_none() {
                        self.console.say("the target has exited\n  --name or -G follows one across restarts");
                    }
                    return Ok(());
                }
            }
            match self.lookout.look() {
                Some(found) if self.shift.as_ref().is_none_or(|shift| !shift.found.covers(&found)) => {
                    self.begin_shift(found)?;
                    has_said_it_waits = false;
                }
                None if self.shift.is_none() && !std::mem::replace(&mut has_said_it_waits, true) => {
                    self.console.say(format_args!("waiting for {}", self.lookout.description().unwrap_or_default()));
                }
                _ => {}
            }
            if let Some(shift) = &mut self.shift
                && shift.tend(&mut self.messages)?
            {
                self.wake_pusher();
            }
            self.folder.tidy(Timestamp::now());
            self.messages.print_waiting();
            let interval = if self.shift.is_some() { RECORDING_INTERVAL } else { WAITING_INTERVAL };
            self.signals.wait(interval.min(self.deadline.since(sys::now())));
        }
        Ok(())
    }

    /// A shift that is still running goes on until the new one is under way, so that there is no gap.
    fn begin_shift(&mut self, found: Found) -> Result<()> {
        let is_first = self.next_attempt.is_none();
        if self.next_attempt.is_some_and(|time| sys::now() < time) {
            return Ok(());
        }
        let _ = sys::set_affinity(sys::thread_id(), &self.own_cpus);
        let mut builder = Profiler::builder();
        builder.options = self.options.clone();
        let command = if is_first { self.command() } else { None };
        let orders = Orders { found, builder, command, every: self.args.every, takes_over: self.shift.is_some() };
        let (shift, child) = match Shift::begin(orders, &self.folder, &self.signals) {
            Ok(begun) => begun,
            // The target has exited since it was seen.
            Err(error) if error.kind() == ErrorKind::NotFound && self.lookout.look().is_none() => return Ok(()),
            Err(error) if is_first => return Err(error),
            Err(error) => {
                if error.kind() != ErrorKind::NotFound {
                    self.next_attempt = Some(sys::now() + RETRY_INTERVAL);
                }
                self.messages.warn(error);
                return Ok(());
            }
        };
        self.next_attempt = Some(Time::ZERO);
        self.options.delay = Duration::ZERO;
        self.lookout.note_start();
        self.child = self.child.take().or(child);
        self.console.say(format_args!("recording {} to {}", shift.target(), self.args.dir.display()));
        self.console.detail(shift.layout());

        let start = shift.start;
        match self.shift.replace(shift) {
            Some(relieved) => self.end_shift(relieved, start).map(drop),
            None => Ok(()),
        }
    }

    fn command(&self) -> Option<Command> {
        let mut command = self.args.sampling.command_to_launch()?;
        command.env_remove(CREDENTIALS_VARIABLE);
        Some(command)
    }

    /// Returns whether all its files were written.
    fn end_shift(&mut self, shift: Shift, end: Time) -> Result<bool> {
        let are_written = shift.end(end, &mut self.messages)?;
        self.wake_pusher();
        Ok(are_written)
    }

    fn wake_pusher(&self) {
        if let Some(pusher) = &self.pusher {
            pusher.wake();
        }
    }

    /// Finishes the last files, and gives the status to exit with: a command's own, if that has ended by itself.
    fn end(mut self, recorded: Result<()>) -> Result<ExitCode> {
        let running_child = self.child.take_if(|child| !has_exited(child));
        let are_written = self.shift.take().map_or(Ok(true), |shift| self.end_shift(shift, Time::MAX));
        if let Some(child) = &running_child {
            terminate(child);
        }
        if let Some(pusher) = self.pusher.take() {
            pusher.finish();
        }
        self.folder.tidy(Timestamp::now());
        self.messages.print_waiting();
        if let Some(child) = &running_child {
            wait_for_exit(child, &self.signals, self.console);
        }
        recorded?;
        if !are_written? {
            return Ok(ExitCode::FAILURE);
        }
        Ok(self.child.and_then(|mut child| child.wait().ok()).map_or(ExitCode::SUCCESS, exit_like))
    }
}

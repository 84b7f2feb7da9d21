//! One recording of the agent's, from when its targets are found until they have ended or changed.

use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nperf_sampler::sys;

use super::lookout::Found;
use super::messages::Messages;
use crate::archive::Folder;
use crate::base::text::counted;
use crate::base::{Time, lock};
use crate::cli::os::Signals;
use crate::profiler::{Link, Rotation, SinkThread, Snapshot, Stretch};
use crate::{Builder, Profiler, Result};

pub(super) struct Shift {
    pub found: Found,
    /// Where its first file begins.
    pub start: Time,
    profiler: Profiler,
    link: Link,
    folder: Arc<Folder>,
    sink: SinkThread,
    closed: Receiver<Stretch>,
    /// How many lost samples the user has been told of.
    told_losses: u64,
}

/// What a shift is to record, and how.
pub(super) struct Orders {
    pub found: Found,
    pub builder: Builder,
    pub command: Option<Command>,
    pub every: Duration,
    /// Another shift is still recording, and has the samples until this one is under way.
    pub takes_over: bool,
}

impl Shift {
    pub fn begin(orders: Orders, folder: &Arc<Folder>, signals: &Signals) -> Result<(Self, Option<Child>)> {
        let Orders { found, mut builder, command, every, takes_over } = orders;
        let wakeup = signals.wakeup();
        builder.hooks.on_end = Some(Box::new(move || wakeup.wake()));
        builder.options.targets = found.targets.clone();
        let delay = builder.options.delay;
        let (profiler, child) = match command {
            Some(command) => builder.spawn(command).map(|(profiler, child)| (profiler, Some(child)))?,
            None => (builder.start()?, None),
        };
        let link = profiler.link()?.clone();
        let start = link.shared.start().filter(|_| !takes_over).unwrap_or_else(|| sys::now() + delay);

        let (outbox, closed) = channel();
        let wakeup = signals.wakeup();
        let on_close = move |stretch| {
            let _ = outbox.send(stretch);
            wakeup.wake();
        };
        let sink = SinkThread::start(Rotation::new(folder.clone(), every, start, on_close))?;
        link.add_sink(&sink);
        Ok((Self { found, start, profiler, link, folder: folder.clone(), sink, closed, told_losses: 0 }, child))
    }

    pub fn is_running(&self) -> bool {
        self.profiler.is_running()
    }

    pub fn target(&self) -> &str {
        self.link.shared.target.get().map_or("", String::as_str)
    }

    pub fn layout(&self) -> &str {
        self.link.shared.layout.get().map_or("", String::as_str)
    }

    fn pass_on_warnings(&self, messages: &mut Messages) {
        let warnings = lock(&self.link.shared.warnings).clone();
        for warning in warnings {
            messages.warn(warning);
        }
    }

    /// Finishes the files of the stretches that are over. Returns whether there were any.
    pub fn tend(&mut self, messages: &mut Messages) -> Result<bool> {
        if let Some(failure) = self.sink.take_failure() {
            messages.warn(failure);
        }
        self.pass_on_warnings(messages);
        let closed: Vec<_> = self.closed.try_iter().collect();
        if closed.is_empty() {
            return Ok(false);
        }
        finish_all(closed, &*self.link.snapshot()?, Time::MAX, &self.folder, messages);

        let losses = self.link.shared.lost_samples.load(Ordering::Relaxed);
        let new = losses.saturating_sub(std::mem::replace(&mut self.told_losses, losses));
        if new > 0 {
            messages.warn(format_args!("{} lost in the last stretch\n  lower -F, or raise -m", counted(new, "sample")));
        }
        Ok(true)
    }

    /// Stops, and finishes its files. The samples from `end` on are another shift's. Returns whether all were written.
    pub fn end(self, end: Time, messages: &mut Messages) -> Result<bool> {
        let last = self.link.stop()?;
        self.pass_on_warnings(messages);
        self.sink.begin_to_finish(&last);
        self.sink.wait()?;
        Ok(finish_all(self.closed.try_iter().collect(), &last, end.min(last.end), &self.folder, messages))
    }
}

fn finish_all(closed: Vec<Stretch>, snapshot: &Snapshot, end: Time, folder: &Folder, messages: &mut Messages) -> bool {
    let mut are_written = true;
    for stretch in closed {
        if let Err(error) = stretch.finish(snapshot, end, folder) {
            messages.warn(error);
            are_written = false;
        }
    }
    are_written
}

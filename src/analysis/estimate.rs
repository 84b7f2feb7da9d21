//! Completes waits as they are read: lends stacks to those that have none, and marks those that lost records leave
//! in doubt. No wait's start or length is ever changed.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lenders::Lenders;
use super::stretches::{joined, overlapping};
use crate::base::{Tid, Time};
use crate::profile::log::Entry;
use crate::profile::quality::overlap;
use crate::profile::tables::{LocationId, StackId, Table, Tables, TraceId};
use crate::profile::{Copier, Profile, Quality, StackSource, State, Tally, Trace, WaitFacts};

/// Which frames a wait gets from another trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Loan {
    Nothing,
    UserFrames(TraceId),
    KernelFrames(TraceId),
}

/// All that decides a wait's trace in the copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Estimate {
    trace: TraceId,
    loan: Loan,
    is_uncertain: bool,
}

pub(super) struct Estimator<'a> {
    tables: &'a Tables,
    lenders: Lenders<'a>,
    /// For the user frames of each place of waiting, the trace with kernel frames that waited there longest.
    kernel_lenders: FxHashMap<StackId, TraceId>,
    /// Each thread's latest sample so far.
    last_samples: FxHashMap<Tid, TraceId>,
    /// When context switches may have been lost, sorted and apart.
    losses: Vec<Range<Time>>,
    copies: FxHashMap<Estimate, TraceId>,
}

impl<'a> Estimator<'a> {
    /// Only the waits in `lending` lend their stacks.
    pub fn new(profile: &'a Profile, quality: &Quality, lending: &Range<Time>) -> io::Result<Self> {
        let losses = quality.counts().iter().filter(|count| count.tally == Tally::LostSwitches);
        let lenders = Lenders::learn(profile, lending)?;
        Ok(Self {
            tables: &profile.tables,
            kernel_lenders: kernel_lenders(profile, &lenders.user_parts),
            lenders,
            last_samples: FxHashMap::default(),
            losses: joined(losses.map(|count| count.during.clone()).collect()),
            copies: FxHashMap::default(),
        })
    }

    /// Takes in the log's next entry, and copies the part of it that is `wanted`.
    pub fn copy(&mut self, entry: Entry, wanted: Option<Entry>, copier: &mut Copier<'_>) {
        let trace = &self.tables.traces[entry.trace];
        if trace.state == State::Running {
            self.last_samples.insert(self.tables.threads[trace.thread].tid, entry.trace);
        }
        let Some(wanted) = wanted else { return };
        if trace.state.is_on_cpu() {
            return copier.push(wanted);
        }

        // The thread may have run unseen from the start of a loss on, and then waited anywhere else.
        let whole = entry.stretch();
        let first_loss = overlapping(&self.losses, &whole).first();
        let doubt_begins = first_loss.map_or(whole.end, |loss| loss.start);
        let loan = self.loan_for(trace, entry);
        for (part, is_uncertain) in
            [(whole.start..doubt_begins, trace.wait.is_uncertain), (doubt_begins..whole.end, true)]
        {
            if let Some(part) = overlap(&part, &wanted.stretch()) {
                let trace = self.copy_trace(Estimate { trace: entry.trace, loan, is_uncertain }, copier);
                copier.into.push(Entry { trace, ..wanted.during(part) });
            }
        }
    }

    fn loan_for(&self, trace: &Trace, entry: Entry) -> Loan {
        match (trace.wait.source, trace.state) {
            (StackSource::Missing, State::Preempted) => {
                // The length of a preemption says nothing of where the thread was, but its last sample does.
                let has_place = trace.wait.stack_pointer.is_some();
                let at_same_place = if has_place { self.lenders.find(trace, entry) } else { None };
                let last_sample = self.last_samples.get(&self.tables.threads[trace.thread].tid).copied();
                at_same_place.or(last_sample).map_or(Loan::Nothing, Loan::UserFrames)
            }
            (StackSource::Missing, _) => self.lenders.find(trace, entry).map_or(Loan::Nothing, Loan::UserFrames),
            // A thread that was asleep from the start shows no kernel frames. Without them it would have another
            // stack than later waits at the same place. Only stacks without kernel frames are keys.
            (StackSource::Own, State::Blocked) => {
                self.kernel_lenders.get(&trace.stack).map_or(Loan::Nothing, |&lender| Loan::KernelFrames(lender))
            }
            _ => Loan::Nothing,
        }
    }

    fn copy_trace(&mut self, estimate: Estimate, copier: &mut Copier<'_>) -> TraceId {
        if let Some(&copy) = self.copies.get(&estimate) {
            return copy;
        }
        let tables = self.tables;
        let own = tables.traces[estimate.trace];
        let mut copy = match estimate.loan {
            Loan::Nothing => copier.trace(own),
            Loan::KernelFrames(lender) => copier.trace(Trace { stack: tables.traces[lender].stack, ..own }),
            Loan::UserFrames(lender) => {
                let Trace { stack, cut, completion, .. } = tables.traces[lender];
                let user_frames = self.lenders.user_parts[stack];
                let mut copy = copier.trace(Trace { stack: user_frames, cut, completion, ..own });
                for &location in kernel_part(tables, own.stack).iter().rev() {
                    copy.stack = copier.call(copy.stack, location);
                }
                copy
            }
        };
        let source = if estimate.loan == Loan::Nothing { own.wait.source } else { StackSource::Borrowed };
        copy.wait = WaitFacts { source, stack_pointer: None, is_uncertain: estimate.is_uncertain, ..own.wait };
        let copy = copier.into.trace(copy);
        self.copies.insert(estimate, copy);
        copy
    }
}

/// The locations of a stack that are in the kernel, innermost first.
fn kernel_part(tables: &Tables, stack: StackId) -> Vec<LocationId> {
    /// Four times the kernel's usual limit. Without one, a made-up file could have any number of frames copied.
    const MOST_FRAMES: usize = 512;
    tables.locations_of(stack).take(MOST_FRAMES).take_while(|&location| tables.is_in_kernel(location)).collect()
}

fn kernel_lenders(profile: &Profile, user_parts: &Table<StackId, StackId>) -> FxHashMap<StackId, TraceId> {
    let mut lenders = FxHashMap::<StackId, TraceId>::default();
    for (id, trace) in profile.tables.traces.iter() {
        if trace.state != State::Blocked || trace.wait.source != StackSource::Own {
            continue;
        }
        let user_frames = user_parts[trace.stack];
        if user_frames != trace.stack && user_frames != StackId::EMPTY {
            let heaviest = lenders.entry(user_frames).or_insert(id);
            if profile.totals[id].weight > profile.totals[*heaviest].weight {
                *heaviest = id;
            }
        }
    }
    lenders
}

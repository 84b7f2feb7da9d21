//! Walks from a thread's registers to its root, one step for each frame.

use crate::arch::{FP, RECORD_SIZE, SP};
use crate::chain::{self, Chain, ChainEnd};
use crate::counts::{StepCounts, StepKind};
use crate::frame::{Cursor, End, Frame, MAX_FRAMES, Reason, ReturnAddress, Stop};
use crate::go::{self, GoChainEnd, GoRule, SkippedFrames, StackSwitch};
use crate::memory::{FirstRead, Memory};
use crate::module::Site;
use crate::ordinary::{Cache, Native};
use crate::previous::PreviousWalks;
use crate::recover::{Evidence, Prologues, Search};
use crate::registers::Registers;
use crate::row::IN_RED_ZONE;
use crate::rule::{FixedRule, Inferred, Rule, Rules};
use crate::space::{AddressSpace, Code, resolve_return};
use crate::trace::Tracer;
use crate::{guess, signal};

/// How often one stack may go on at a lower address, as it does after a signal stack or a stack grown by segments.
const MAX_STACK_SWITCHES: u8 = 200;
/// How many places one walk may try in search of frame pointers.
const SEARCH_BUDGET: u32 = 1 << 15;
/// How many further frames have to follow from a frame pointer that was found by search.
const TRIAL_FRAMES: u32 = 32;
/// How many are enough if the readable stack ends after them.
const MIN_TRIAL_FRAMES: u32 = 4;
const MISSING_REGISTER: Stop = Stop::Cut(Reason::MissingRegister);

/// How a walker finds callers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Method {
    /// By unwind entries, else by the instructions, else by a frame pointer.
    Auto,
    /// The same, but trusts the chain of frame pointers unchecked, and follows it through unreadable files.
    FramePointers,
}

/// Which registers a walk restores in ordinary frames.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tracking {
    /// The stack pointer and the frame pointer, which lets framehop make the steps.
    Pointers,
    /// Every preserved register.
    AllRegisters,
}

/// Walks stacks, and caches what it learns of each address.
pub struct Walker {
    method: Method,
    rules: Rules,
    prologues: Prologues,
    skipped_go_frames: SkippedFrames,
    tracer: Tracer,
    previous: PreviousWalks,
    counts: StepCounts,
    tracking: Tracking,
    /// The walk in progress only tests a frame pointer that was found by search.
    is_trial: bool,
    /// The walk in progress began at a thread's registers, so it reads frames that are in use and no leftovers.
    is_from_registers: bool,
    search_budget: u32,
}

/// What one step found.
struct Step {
    return_address: ReturnAddress,
    kind: StepKind,
}

impl Walker {
    /// A walker with empty caches.
    pub fn new(method: Method) -> Self {
        Self {
            method,
            rules: Rules::default(),
            prologues: Prologues::default(),
            skipped_go_frames: SkippedFrames::default(),
            tracer: Tracer::default(),
            previous: PreviousWalks::default(),
            counts: StepCounts::default(),
            tracking: Tracking::Pointers,
            is_trial: false,
            is_from_registers: false,
            search_budget: 0,
        }
    }

    /// The steps that this walker has computed since it was made.
    pub fn step_counts(&self) -> StepCounts {
        self.counts
    }

    /// Lets the next [`walk`](Self::walk) take its outer frames from the last one with this key, once it has
    /// checked them. The key stands for one thread while its process's code stays where it is.
    pub fn follow(&mut self, key: u64) {
        self.previous.begin(key);
    }

    /// Appends the frames of a stack, leaf first.
    pub fn walk(
        &mut self,
        space: &impl AddressSpace,
        registers: &Registers,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        frames.push(Frame { address: registers.pc(), sp: registers.sp(), slot: 0, raw: 0 });
        let length_with_leaf = frames.len();
        let leaf = Cursor::new(registers);
        self.is_from_registers = true;
        let mut end = self.append_callers(space, leaf, memory, frames);
        self.previous.end();

        // Few walks need the other registers: those that go on later, and those that were cut for want of one.
        let needs_all = matches!(end, End::OutOfStack(_) | End::Cut(Reason::MissingRegister | Reason::NoUnwindInfo));
        if needs_all && self.tracking == Tracking::Pointers {
            self.tracking = Tracking::AllRegisters;
            frames.truncate(length_with_leaf);
            end = self.append_callers(space, leaf, memory, frames);
        }
        self.is_from_registers = false;
        // Deep stacks come in runs, so the next walk starts the way this one had to go.
        self.tracking = if needs_all { Tracking::AllRegisters } else { Tracking::Pointers };
        end
    }

    /// Appends the callers of the last frame of a walk that ran out of stack.
    pub fn resume(
        &mut self,
        space: &impl AddressSpace,
        cursor: &Cursor,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.tracking = Tracking::AllRegisters;
        self.append_callers(space, *cursor, memory, frames)
    }

    /// Where the return address is that a walk ran out of stack for, if the registers alone tell.
    pub fn return_slot(&mut self, space: &impl AddressSpace, cursor: &Cursor) -> Option<u64> {
        // framehop reads in an order of its own.
        self.tracking = Tracking::AllRegisters;
        let mut memory = FirstRead::default();
        self.visit_callers(space, &mut cursor.clone(), &mut memory, cursor.depth, drop);
        memory.address
    }

    /// Appends the callers of the last frame of a walk that ran out of `memory`, as far as `chain` can be trusted.
    /// Those frames have no stack pointers or slots.
    pub fn resume_by_chain(
        &mut self,
        space: &impl AddressSpace,
        cursor: &Cursor,
        chain: Chain<'_, impl Iterator<Item = u64>>,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> ChainEnd {
        chain::follow(&mut self.rules, &mut self.tracer, space, cursor, chain, memory, frames)
    }

    /// Whether a walk ran out of stack in Go code.
    pub fn is_in_go(&mut self, space: &impl AddressSpace, cursor: &Cursor) -> bool {
        self.go_rule_of(space, cursor).is_some()
    }

    /// The switch away from a goroutine's stack at which a walk ran out of `memory`, if it did so at one.
    pub fn stack_switch(
        &mut self,
        space: &impl AddressSpace,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Option<StackSwitch> {
        go::stack_switch(self.go_rule_of(space, cursor)?, cursor, memory)
    }

    /// Appends the callers of the last frame of a walk that ran out of stack in Go code, as far as `chain` has them.
    pub fn resume_go_by_chain(
        &mut self,
        space: &impl AddressSpace,
        cursor: &Cursor,
        chain: Chain<'_, impl Iterator<Item = u64>>,
        frames: &mut Vec<Frame>,
    ) -> GoChainEnd {
        let rule_at = |site: Site| self.rules.go_rule(site, &mut self.tracer);
        go::follow(space, rule_at, &mut self.skipped_go_frames, cursor, chain, frames)
    }

    fn go_rule_of(&mut self, space: &impl AddressSpace, cursor: &Cursor) -> Option<GoRule> {
        let Code::Module { module, address } = space.code_at(cursor.address())? else { return None };
        self.rules.go_rule(Site { module, address, interrupted: cursor.interrupted }, &mut self.tracer)
    }

    fn append_callers(
        &mut self,
        space: &impl AddressSpace,
        mut cursor: Cursor,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.search_budget = SEARCH_BUDGET;
        match self.visit_callers(space, &mut cursor, memory, MAX_FRAMES as u32, |frame| frames.push(frame)) {
            Stop::Root => End::Root,
            Stop::OutOfStack => End::OutOfStack(cursor),
            Stop::Cut(reason) => End::Cut(reason),
        }
    }

    /// Moves the cursor from caller to caller. If the stack runs out, the cursor is left at the last frame visited.
    fn visit_callers(
        &mut self,
        space: &impl AddressSpace,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        max_depth: u32,
        mut visit: impl FnMut(Frame),
    ) -> Stop {
        let Some(mut code) = space.code_at(cursor.address()) else { return Reason::UnknownCode.into() };
        // The cursor's frame, unless it is the one that the walk started from. It is visited only after the step out of
        // it, which may find that it is a trampoline and correct its address.
        let mut pending: Option<Frame> = None;
        loop {
            let room = max_depth.saturating_sub(cursor.depth) as usize;
            if let Some(frame) = &pending
                && let Some(callers) = self.previous.callers(frame, cursor, memory, room)
            {
                visit(*frame);
                for caller in callers.iter().rev() {
                    visit(caller.frame);
                }
                return Stop::Root;
            }

            let callee_sp = cursor.sp();
            let step = self.step(space, code, &mut pending, cursor, memory);
            if let Some(frame) = pending {
                visit(frame);
            }
            let Step { return_address: ReturnAddress { slot, raw }, kind } = match step {
                Ok(step) => step,
                Err(stop) => return stop,
            };
            self.counts.count(kind);
            if cursor.depth >= max_depth {
                return Reason::TooDeep.into();
            }
            if cursor.sp() <= callee_sp {
                cursor.stack_switches += 1;
                // Only a function that has made no call can have an empty frame.
                let is_stuck = cursor.sp() == callee_sp && !cursor.interrupted;
                if is_stuck || cursor.stack_switches > MAX_STACK_SWITCHES {
                    return Reason::BadUnwindInfo.into();
                }
            }

            if raw == 0 && self.trusts_zero(kind, cursor, callee_sp) {
                return Stop::Root;
            }
            let interrupted = kind == StepKind::Signal;
            let caller =
                if interrupted { space.code_at(raw).map(|code| (raw, code)) } else { resolve_return(space, raw) };
            let Some((pc, caller_code)) = caller else { return Reason::UnknownCode.into() };
            code = caller_code;
            cursor.registers.set_pc(pc);
            cursor.interrupted = interrupted;
            cursor.depth += 1;
            pending = Some(Frame { address: cursor.address(), sp: cursor.sp(), slot, raw });
        }
    }

    /// Whether a return address of zero, which many kinds of fiber begin with, shows a root. Zeros are common on a stack,
    /// so the step must be beyond doubt: assembly often has an unwind entry that knows nothing of what it has pushed.
    #[cold]
    fn trusts_zero(&self, kind: StepKind, caller: &Cursor, callee_sp: u64) -> bool {
        let is_by_entry = matches!(kind, StepKind::Framehop | StepKind::AllRegisters | StepKind::UnusualEntry);
        let has_frame = caller.sp().wrapping_sub(callee_sp) >= RECORD_SIZE.into();
        self.is_from_registers && !self.is_trial && is_by_entry && has_frame && !caller.interrupted
    }

    /// Turns the cursor's registers into the caller's, but for the program counter.
    #[inline]
    fn step(
        &mut self,
        space: &impl AddressSpace,
        code: Code,
        frame: &mut Option<Frame>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        if self.method == Method::Auto {
            // Code may hold a zero in the frame pointer for any reason, so the end of a chain is no proof of a root.
            cursor.fp_from_record = false;
        }
        let Code::Module { module, address } = code else {
            self.previous.pass_other();
            return self.step_outside_modules(space, code, cursor, memory);
        };
        let site = Site { module, address, interrupted: cursor.interrupted };
        loop {
            match self.step_by_rule(space, site, frame, cursor, memory) {
                Err(MISSING_REGISTER) if cursor.registers.get(FP).is_none() => {
                    let fp = self.find_frame_pointer(space, site, cursor, memory)?;
                    cursor.registers.set(FP, Some(fp));
                }
                result => return result,
            }
        }
    }

    #[inline]
    fn step_by_rule(
        &mut self,
        space: &impl AddressSpace,
        site: Site,
        frame: &mut Option<Frame>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        let (rule, framehop_cache) = self.rules.get(site, &mut self.tracer);
        match (rule, *frame) {
            (Rule::Fixed(fixed), Some(frame)) => self.previous.pass_fixed(frame, &fixed.layout, cursor),
            (Rule::Root, Some(frame)) if !cursor.interrupted => self.previous.reach_root(frame),
            _ => self.previous.pass_other(),
        }
        let step = match rule {
            Rule::Fixed(fixed) => step_fixed(fixed, framehop_cache, self.tracking, site, cursor, memory)?,
            Rule::General(row) => {
                let mut kind = StepKind::UnusualEntry;
                if row.is_signal_frame {
                    kind = StepKind::Signal;
                    point_at_trampoline(frame, cursor);
                }
                let section = site.module.tables.bytes(row.source);
                let return_address = match row.step(section, cursor, memory, None) {
                    Err(IN_RED_ZONE) => guess::by_saved_stack_pointer(row, section, space, cursor, memory),
                    result => result,
                };
                Step::new(return_address?, kind)
            }
            Rule::SignalTrampoline => {
                point_at_trampoline(frame, cursor);
                Step::new(signal::step(cursor, memory)?, StepKind::Signal)
            }
            &Rule::Go(rule) => {
                if rule.kind == go::Kind::Placeholder {
                    point_at_trampoline(frame, cursor);
                }
                let (return_address, kind) = go::step(rule, space, site, cursor, memory)?;
                Step::new(return_address, kind)
            }
            Rule::Inferred(inferred) => return step_inferred(inferred, self.method, space, site, cursor, memory),
            Rule::Root => return Err(Stop::Root),
            Rule::RootTrampoline => {
                point_at_trampoline(frame, cursor);
                return Err(Stop::Root);
            }
            Rule::Damaged => return Err(Reason::BadUnwindInfo.into()),
        };
        cursor.fp_from_record = false;
        Ok(step)
    }

    fn step_outside_modules(
        &mut self,
        space: &impl AddressSpace,
        code: Code,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<Step, Stop> {
        if let Code::Anonymous = code {
            let (return_address, kind) = guess::out_of_anonymous(&mut self.tracer, space, cursor, memory)?;
            return Ok(Step { return_address, kind });
        }
        if self.method == Method::Auto {
            return Err(Reason::UnreadableFile.into());
        }
        match guess::by_record(space, cursor, memory) {
            Ok(return_address) => Ok(Step::new(return_address, StepKind::FramePointer)),
            Err(Stop::Cut(_)) => Err(Reason::UnreadableFile.into()),
            Err(stop) => Err(stop),
        }
    }

    /// Searches the stack for the frame pointer of the cursor's frame. A candidate that is not certain has to lead on
    /// to further frames.
    #[cold]
    fn find_frame_pointer(
        &mut self,
        space: &impl AddressSpace,
        site: Site,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Result<u64, Stop> {
        // The frames of a trial must not be remembered as the thread's.
        self.previous.end();
        let prologue = self.prologues.get(site, &mut self.tracer).ok_or(MISSING_REGISTER)?;
        let sp = cursor.registers.get(SP).ok_or(MISSING_REGISTER)?;
        let mut search = Search::new(site.module, prologue, sp);
        if let Some(fp) = search.certain(space, memory, &mut self.search_budget) {
            return Ok(fp);
        }
        while let Some((fp, evidence)) = search.next_candidate(space, memory, &mut self.search_budget) {
            // Trials do not nest, which bounds both the time and the recursion.
            if self.is_trial {
                return Ok(fp);
            }
            let mut trial = *cursor;
            trial.registers.set(FP, Some(fp));
            self.is_trial = true;
            let end = self.visit_callers(space, &mut trial, memory, cursor.depth + TRIAL_FRAMES, drop);
            self.is_trial = false;
            match end {
                Stop::OutOfStack if trial.depth < cursor.depth + MIN_TRIAL_FRAMES => return Err(Stop::OutOfStack),
                Stop::Root | Stop::OutOfStack | Stop::Cut(Reason::TooDeep) => {
                    // A doubtful record is either a tail call or a stale frame. To look further might skip a real one.
                    return if evidence == Evidence::Doubtful { Err(MISSING_REGISTER) } else { Ok(fp) };
                }
                Stop::Cut(_) => {}
            }
        }
        Err(if search.ran_out_of_stack { Stop::OutOfStack } else { MISSING_REGISTER })
    }
}

impl Step {
    #[inline]
    fn new(return_address: ReturnAddress, kind: StepKind) -> Self {
        Self { return_address, kind }
    }
}

/// Steps out of a frame with a fixed layout. It has a cache if it is an ordinary frame, which framehop can step.
#[inline]
fn step_fixed(
    rule: &FixedRule,
    framehop_cache: Option<&mut Cache<Native>>,
    tracking: Tracking,
    site: Site,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Step, Stop> {
    let kind = match framehop_cache {
        Some(cache) if tracking == Tracking::Pointers => {
            if let Some(return_address) = rule.step_with_framehop(site, cache, cursor, memory) {
                return Ok(Step::new(return_address, StepKind::Framehop));
            }
            // framehop does not say why it gave up. The layout either finds the caller or names the reason.
            StepKind::UnusualEntry
        }
        Some(_) => StepKind::AllRegisters,
        None => StepKind::UnusualEntry,
    };
    Ok(Step::new(rule.layout.step(cursor, memory)?, kind))
}

/// A trampoline made no call, so its frame gets the return address itself and not the byte before it.
fn point_at_trampoline(frame: &mut Option<Frame>, cursor: &Cursor) {
    if let Some(frame) = frame {
        frame.address = cursor.registers.pc();
    }
}

/// Steps out of a module's code that has no unwind entry: by its instructions, or else by a frame record.
fn step_inferred(
    inferred: &Inferred,
    method: Method,
    space: &impl AddressSpace,
    site: Site,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Step, Stop> {
    if let Some(return_address) = guess::by_layouts(inferred, space, cursor, memory)? {
        return Ok(Step::new(return_address, StepKind::Instructions));
    }
    let checks_record = method == Method::Auto;
    if checks_record && guess::may_be_frameless(space, cursor, memory) {
        return Err(Reason::NoUnwindInfo.into());
    }
    let mut caller = *cursor;
    let return_address = guess::by_record(space, &mut caller, memory)?;
    if checks_record && guess::called_another_function(space, site, return_address) {
        return Err(Reason::NoUnwindInfo.into());
    }
    *cursor = caller;
    Ok(Step::new(return_address, StepKind::FramePointer))
}

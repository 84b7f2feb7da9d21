//! The walk from a thread's registers to its root.

use crate::arch::{FP, SP};
use crate::decode::Call;
use crate::frame::{Link, Stop};
use crate::recover::{Fit, Search, Shapes};
use crate::row::IN_RED_ZONE;
use crate::rule::{Inferred, Rule, Rules, Site};
use crate::trail::Trails;
use crate::{AddressSpace, Code, Cursor, End, Frame, MAX_FRAMES, Memory, Reason, Registers, guess, signal};

/// How often one stack may go on at a lower address, as it does after a signal stack or a stack grown by segments.
const MAX_SWITCHES: u8 = 200;
/// How many places one walk may try in search of frame pointers.
const SEARCH_BUDGET: u32 = 1 << 15;
/// How many further frames have to follow from a frame pointer that was found by search.
const TRIAL_FRAMES: u32 = 32;
const MISSING: Stop = Stop::Cut(Reason::MissingRegister);

/// How a walker finds callers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Method {
    /// By unwind entries, else by the instructions, else by a frame pointer.
    Auto,
    /// The same, but trusts the chain of frame pointers unchecked, and follows it through unreadable files.
    FramePointers,
}

/// Walks stacks, and caches what it learns of each address.
pub struct Walker {
    method: Method,
    rules: Rules,
    shapes: Shapes,
    trails: Trails,
    /// This walk tracks every preserved register, and not just the frame pointer.
    thorough: bool,
    /// This walk only tests a frame pointer that was found by search.
    on_trial: bool,
    search_budget: u32,
}

/// What one step learned.
struct Step {
    link: Link,
    /// The caller was interrupted, and did not call.
    signal: bool,
}

impl Walker {
    /// A walker with empty caches.
    pub fn new(method: Method) -> Self {
        Self {
            method,
            rules: Rules::default(),
            shapes: Shapes::default(),
            trails: Trails::default(),
            thorough: false,
            on_trial: false,
            search_budget: 0,
        }
    }

    /// Lets the next [`walk`](Self::walk) take its outer frames from the last one with this key, once it has
    /// checked them. The key stands for one thread while its process's code stays where it is.
    pub fn follow(&mut self, key: u64) {
        self.trails.begin(key);
    }

    /// Appends the frames of a stack, leaf first.
    pub fn walk(
        &mut self,
        space: &impl AddressSpace,
        regs: &Registers,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        frames.push(Frame { address: regs.pc(), sp: regs.sp(), slot: 0, raw: 0 });
        let (cursor, known) = (Cursor::new(regs), frames.len());
        let mut end = self.finish(space, cursor, memory, frames);
        self.trails.end();
        // Few walks need the other registers: those that go on later, and those that were cut for want of one.
        let needs_all = matches!(end, End::OutOfStack(_) | End::Cut(Reason::MissingRegister | Reason::NoUnwindInfo));
        if needs_all && !self.thorough {
            self.thorough = true;
            frames.truncate(known);
            end = self.finish(space, cursor, memory, frames);
        }
        // Deep stacks come in runs, so the next walk starts the way this one had to go.
        self.thorough = needs_all;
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
        self.thorough = true;
        self.finish(space, *cursor, memory, frames)
    }

    fn finish(
        &mut self,
        space: &impl AddressSpace,
        mut cursor: Cursor,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.search_budget = SEARCH_BUDGET;
        match self.run(space, &mut cursor, memory, MAX_FRAMES as u32, |frame| frames.push(frame)) {
            Stop::Root => End::Root,
            Stop::OutOfStack => End::OutOfStack(cursor),
            Stop::Cut(reason) => End::Cut(reason),
        }
    }

    /// Moves the cursor from caller to caller, and leaves it at the last one pushed.
    fn run(
        &mut self,
        space: &impl AddressSpace,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        max_depth: u32,
        mut push: impl FnMut(Frame),
    ) -> Stop {
        let Some(mut code) = space.code_at(cursor.address()) else { return Reason::UnknownCode.into() };
        // A frame is held back until its own rule is known, since a trampoline is named by its first instruction.
        let mut held: Option<Frame> = None;
        loop {
            let room = max_depth.saturating_sub(cursor.depth) as usize;
            if let Some(frame) = &held
                && let Some(callers) = self.trails.callers(frame, cursor, memory, room)
            {
                push(*frame);
                callers.iter().rev().for_each(|caller| push(caller.frame));
                return Stop::Root;
            }
            let sp = cursor.sp();
            let mut is_trampoline = false;
            let step = self.step(space, code, held, cursor, memory, &mut is_trampoline);
            if let Some(frame) = held {
                push(Frame {
                    address: frame.address.wrapping_add(u64::from(is_trampoline && frame.address != frame.raw)),
                    ..frame
                });
            }
            let Step { link, signal } = match step {
                Ok(step) => step,
                Err(stop) => return stop,
            };
            if cursor.depth >= max_depth {
                return Reason::TooDeep.into();
            }
            if cursor.sp() <= sp {
                cursor.switches += 1;
                if cursor.switches > MAX_SWITCHES || cursor.sp() == sp && !cursor.interrupted {
                    return Reason::BadUnwindInfo.into();
                }
            }
            let caller = if signal {
                space.code_at(link.raw).map(|code| (link.raw, code))
            } else {
                guess::locate(space, link.raw)
            };
            let Some((pc, caller)) = caller else { return Reason::UnknownCode.into() };
            cursor.registers.set_pc(pc);
            cursor.interrupted = signal;
            cursor.depth += 1;
            code = caller;
            held = Some(Frame { address: cursor.address(), sp: cursor.sp(), slot: link.slot, raw: link.raw });
        }
    }

    /// Turns the cursor's registers into the caller's, but for the program counter.
    #[inline]
    fn step(
        &mut self,
        space: &impl AddressSpace,
        code: Code,
        frame: Option<Frame>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        is_trampoline: &mut bool,
    ) -> Result<Step, Stop> {
        let called = |link| Step { link, signal: false };
        // Code may hold any zero in the frame pointer, and real roots are recognised by their instructions.
        cursor.chained &= self.method == Method::FramePointers;
        if !matches!(code, Code::Module { .. }) {
            self.trails.pass(frame, None, cursor);
        }
        let site = match code {
            Code::Module { module, address } => Site { module, address, interrupted: cursor.interrupted },
            Code::Anonymous => {
                return guess::out_of_anonymous(&mut self.rules.tracer, space, cursor, memory).map(called);
            }
            Code::Unreadable if self.method == Method::FramePointers => {
                return guess::by_record(space, cursor, memory).map(called).map_err(|stop| match stop {
                    Stop::Cut(_) => Reason::UnreadableFile.into(),
                    stop => stop,
                });
            }
            Code::Unreadable => return Err(Reason::UnreadableFile.into()),
        };
        loop {
            let (rule, seat, stepper) = self.rules.get(site);
            match rule {
                Rule::Plain(layout) => self.trails.pass(frame, Some(layout), cursor),
                Rule::Root if !cursor.interrupted => self.trails.reach_root(frame),
                _ => self.trails.pass(frame, None, cursor),
            }
            let mut signal = false;
            let link = match rule {
                Rule::Plain(layout) => {
                    let seat = seat.filter(|_| !self.thorough);
                    let quick = seat.and_then(|seat| stepper.step(site, seat, layout, cursor, memory));
                    quick.map_or_else(|| layout.step(cursor, memory), Ok)
                }
                Rule::General(row) => {
                    (signal, *is_trampoline) = (row.signal, row.signal);
                    match row.step(&site.module.tables, cursor, memory, None) {
                        Err(IN_RED_ZONE) => {
                            guess::by_saved_stack_pointer(row, &site.module.tables, space, cursor, memory)
                        }
                        result => result,
                    }
                }
                Rule::Signal => {
                    (signal, *is_trampoline) = (true, true);
                    signal::step(cursor, memory)
                }
                Rule::SystemStack => {
                    return guess::to_goroutine(&mut self.rules.tracer, space, site, cursor, memory).map(called);
                }
                Rule::Inferred(inferred) => {
                    let inferred = **inferred;
                    return self.step_inferred(space, site, &inferred, cursor, memory).map(called);
                }
                Rule::Root | Rule::Planted => {
                    *is_trampoline = matches!(rule, Rule::Planted);
                    Err(Stop::Root)
                }
                Rule::Damaged => Err(Reason::BadUnwindInfo.into()),
            };
            match link {
                Ok(link) => {
                    cursor.chained = false;
                    return Ok(Step { link, signal });
                }
                Err(MISSING) if cursor.registers.get(FP).is_none() => {
                    let fp = self.find_frame_pointer(space, site, cursor, memory)?;
                    cursor.registers.set(FP, Some(fp));
                }
                Err(stop) => return Err(stop),
            }
        }
    }

    fn step_inferred(
        &mut self,
        space: &impl AddressSpace,
        site: Site,
        inferred: &Inferred,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<Link, Stop> {
        if let Some(result) = guess::by_layouts(inferred, space, cursor, memory) {
            return result;
        }
        if self.method == Method::Auto && guess::may_be_frameless(space, cursor, memory) {
            return Err(Reason::NoUnwindInfo.into());
        }
        let mut caller = *cursor;
        let link = guess::by_record(space, &mut caller, memory)?;
        // Code that keeps no frame pointer leaves that of an outer frame in place. It shows when the record returns
        // from a call to some other function, one that has an unwind entry.
        if self.method == Method::Auto
            && let Some((module, Call::Direct(address))) = guess::call_site(space, link.raw)
            && module.id == site.module.id
            && module.tables.find(address).is_some_and(|callee| !callee.range().contains(&site.address))
        {
            return Err(Reason::NoUnwindInfo.into());
        }
        *cursor = caller;
        Ok(link)
    }

    #[cold]
    fn find_frame_pointer(
        &mut self,
        space: &impl AddressSpace,
        site: Site,
        cursor: &Cursor,
        memory: &mut impl Memory,
    ) -> Result<u64, Stop> {
        // Trial walks must leave no marks.
        self.trails.end();
        let shape = self.shapes.get(site, &mut self.rules.tracer).ok_or(MISSING)?;
        let mut search = Search::new(site.module, shape, cursor.registers.get(SP).ok_or(MISSING)?);
        if let Some(fp) = search.certain(space, memory, &mut self.search_budget) {
            return Ok(fp);
        }
        while let Some((fp, fit)) = search.next_candidate(space, memory, &mut self.search_budget) {
            if self.on_trial {
                return Ok(fp);
            }
            let mut trial = *cursor;
            trial.registers.set(FP, Some(fp));
            self.on_trial = true;
            let end = self.run(space, &mut trial, memory, cursor.depth + TRIAL_FRAMES, drop);
            self.on_trial = false;
            match end {
                Stop::OutOfStack if trial.depth < cursor.depth + 4 => return Err(end),
                // Either a tail call or a stale frame, and to look further might skip a real one.
                Stop::Root | Stop::OutOfStack | Stop::Cut(Reason::TooDeep) if fit == Fit::Doubtful => {
                    return Err(MISSING);
                }
                Stop::Root | Stop::OutOfStack | Stop::Cut(Reason::TooDeep) => return Ok(fp),
                Stop::Cut(_) => {}
            }
        }
        Err(if search.ran_out { Stop::OutOfStack } else { MISSING })
    }
}

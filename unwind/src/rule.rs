//! Decides how to step out of the code at an address, and remembers it.

use std::ops::Range;

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use crate::arch::{ARM, FP, LR, SP, WORD};
use crate::decode::NATIVE;
use crate::fiber;
use crate::frame::{Cursor, ReturnAddress};
use crate::go::{self, GoRule};
use crate::layout::{Layout, Place};
use crate::memory::Memory;
use crate::module::{Site, SiteKey};
use crate::ordinary::{Base, Cache, CacheIndex, Caches, FrameRegisters, Native, OrdinaryFrame};
use crate::registers::RegisterSet;
use crate::row::GeneralRow;
use crate::trace::{self, Tracer};

/// The cache starts afresh at this many sites, which just fill a hash table of 6 MB, or at this many distinct rules.
const MAX_SITES: usize = 229_000;
const MAX_RULES: usize = 32_768;

pub enum Rule {
    Root,
    /// A root that made no call: a runtime put the address of its first instruction at the base of the stack.
    RootTrampoline,
    /// The trampoline that a signal handler returns to.
    SignalTrampoline,
    Go(GoRule),
    Fixed(FixedRule),
    General(Box<GeneralRow>),
    Inferred(Box<Inferred>),
    Damaged,
}

/// The rule for a frame whose unwind entry gives it a fixed layout. Nearly all frames have one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FixedRule {
    pub layout: Layout,
    /// The same frame in framehop's terms, if framehop can step it.
    ordinary: Option<OrdinaryFrame>,
    /// The preserved registers that still hold the caller's values, worked out ahead of the steps.
    untouched: RegisterSet,
}

impl FixedRule {
    fn new(site: Site, layout: Layout, ordinary: Option<OrdinaryFrame>) -> Self {
        let mut rule = Self { layout, ordinary, untouched: layout.untouched_registers() };
        let has_popped_fp = matches!(layout.frame_pointer(), Place::Stack(_))
            && matches!(ordinary, Some(OrdinaryFrame { fp_slot: None, .. }));
        if has_popped_fp {
            if site.interrupted {
                rule.untouched = rule.untouched.with(FP);
            } else {
                // No call is made from an epilogue, so the entry must mean something else.
                rule.ordinary = None;
            }
        }
        rule
    }

    /// Has framehop turn the cursor's registers into the caller's, but for the program counter. The registers that the
    /// frame saved are forgotten, other than the frame pointer. A failure changes nothing.
    #[inline]
    pub fn step_with_framehop(
        &self,
        site: Site,
        cache: &mut Cache<Native>,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Option<ReturnAddress> {
        let frame = self.ordinary.as_ref()?;
        let registers = &mut cursor.registers;
        // framehop has no way to say that a register is unknown, so it must not depend on one that is.
        let mut callee = FrameRegisters { sp: registers.sp(), fp: 0, return_address: 0 };
        match frame.base {
            Base::StackPointer => callee.sp = registers.get(SP)?,
            Base::FramePointer => callee.fp = registers.get(FP)?,
        }
        if frame.return_slot.is_none() {
            callee.return_address = registers.get(LR)?;
        }

        let caller = site.module.tables.stepper()?.step(frame, site.address, callee, cache, memory)?;

        registers.keep_only(self.untouched);
        registers.set(SP, Some(caller.sp));
        if frame.fp_slot.is_some() {
            registers.set(FP, Some(caller.fp));
        }
        let raw = caller.return_address;
        Some(match frame.return_slot {
            Some(offset) => ReturnAddress { slot: caller.sp.wrapping_add_signed(offset.into()), raw },
            None => ReturnAddress::in_register(raw),
        })
    }
}

/// What the instructions tell of a frame with no unwind entry. A caller found this way has to be checked.
#[derive(Clone, Copy)]
pub struct Inferred {
    /// In the order to try them.
    pub layouts: [Option<Layout>; 2],
    /// The instructions leave no doubt, so if the layouts fail, a frame record is not worth trying.
    pub is_certain: bool,
    /// The child of a `clone` passes here too, with nothing on its stack.
    pub is_after_clone: bool,
}

/// What is remembered of a site. It is kept small, since a large program's walks touch many.
#[derive(Clone, Copy)]
struct KnownSite {
    /// An index into [`Rules::rules`].
    rule: u32,
    /// Present if framehop can step the site.
    cache: Option<CacheIndex>,
}

/// The rules of the sites that a walker has met.
#[derive(Default)]
pub struct Rules {
    sites: FxHashMap<SiteKey, KnownSite>,
    rules: Vec<Rule>,
    /// Most sites share a few hundred fixed rules, so each is stored once. This has their indexes.
    fixed_rules: FxHashMap<FixedRule, u32>,
    caches: Caches,
    context: Box<UnwindContext<usize>>,
}

impl Rules {
    /// The rule for a site and, if framehop can step it, the cache that framehop must use for it.
    #[inline]
    pub fn get(&mut self, site: Site, tracer: &mut Tracer) -> (&Rule, Option<&mut Cache<Native>>) {
        let known = match self.sites.get(&site.key()) {
            Some(known) => *known,
            None => self.add(site, tracer),
        };
        (&self.rules[known.rule as usize], known.cache.map(|index| self.caches.get(index)))
    }

    /// The rule for a site, if that is in Go code.
    pub fn go_rule(&mut self, site: Site, tracer: &mut Tracer) -> Option<GoRule> {
        if let &Rule::Go(rule) = self.get(site, tracer).0 { Some(rule) } else { None }
    }

    #[cold]
    fn add(&mut self, site: Site, tracer: &mut Tracer) -> KnownSite {
        if self.sites.len() >= MAX_SITES || self.rules.len() >= MAX_RULES {
            *self = Self::default();
        }
        let rule = classify(site, &mut self.context, tracer);
        let next_index = self.rules.len() as u32;
        let mut known = KnownSite { rule: next_index, cache: None };
        if let Rule::Fixed(fixed) = &rule {
            known.rule = *self.fixed_rules.entry(*fixed).or_insert(next_index);
            if fixed.ordinary.is_some() {
                known.cache = self.caches.reserve(site.address);
            }
        }
        if known.rule == next_index {
            self.rules.push(rule);
        }
        self.sites.insert(site.key(), known);
        known
    }
}

fn classify(site: Site, context: &mut UnwindContext<usize>, tracer: &mut Tracer) -> Rule {
    if let Some(rule) = go::classify(site) {
        return Rule::Go(rule);
    }
    let Some(entry) = site.module.tables.find(site.address) else {
        return trampoline(site, context).or_else(|| fiber_base(site)).unwrap_or_else(|| infer(site, None, tracer));
    };
    let function = entry.range();
    // An entry that covers the program counter spares a look at the code, whose pages then stay out of memory.
    let may_be_trampoline = entry.is_signal_trampoline() || !function.contains(&site.pc());
    if may_be_trampoline && let Some(rule) = trampoline(site, context) {
        return rule;
    }
    let Some(row) = entry.row(site.address, context) else { return Rule::Damaged };
    if row.is_root() || site.module.entry_point == Some(function.start) {
        return Rule::Root;
    }
    // This is Go without a usable table of its own. Its entries tell neither of frame pointers nor of roots.
    if !ARM && entry.is_from_go() {
        return trampoline(site, context).unwrap_or_else(|| infer(site, Some(function), tracer));
    }
    // Compiled code has a frame wherever it makes a call.
    if row.layout() == Some(Layout::at_entry())
        && let Some(rule) = fiber_base(site)
    {
        return rule;
    }
    match row.layout() {
        Some(layout) => Rule::Fixed(FixedRule::new(site, layout, row.ordinary_frame())),
        None => Rule::General(Box::new(row.to_general())),
    }
}

/// Recognises the code that functions return to without having been called from it, and the bases of stacks.
fn trampoline(site: Site, context: &mut UnwindContext<usize>) -> Option<Rule> {
    let (before, after) = site.text().split_at(site.pc());
    if (NATIVE.is_sigreturn)(before, after) {
        return Some(Rule::SignalTrampoline);
    }
    if site.interrupted {
        return None;
    }
    let is_stack_base = (NATIVE.is_stack_base)(before, after);
    if (NATIVE.call_before)(before, site.pc()).is_some() {
        return is_stack_base.then_some(Rule::Root);
    }
    let is_planted = is_stack_base || returns_to_start_of_root(site, context) || fiber::is_planted_exit(site);
    is_planted.then_some(Rule::RootTrampoline)
}

/// For a site that has no frame, as far as is known.
fn fiber_base(site: Site) -> Option<Rule> {
    let pc = site.pc();
    if site.interrupted {
        None
    } else if (NATIVE.call_before)(site.text().before(pc), pc).is_some() {
        fiber::is_calling_stub(site).then_some(Rule::Root)
    } else {
        fiber::is_planted_exit(site).then_some(Rule::RootTrampoline)
    }
}

/// Whether a return address is the first instruction of a function whose unwind entry calls it a root.
fn returns_to_start_of_root(site: Site, context: &mut UnwindContext<usize>) -> bool {
    let pc = site.pc();
    let Some(entry) = site.module.tables.find(pc) else { return false };
    entry.range().start == pc && entry.row(pc, context).is_some_and(|row| row.is_root())
}

/// Makes a rule from the instructions. `function` is the extent of the site's function, if an entry tells it.
fn infer(site: Site, function: Option<Range<u64>>, tracer: &mut Tracer) -> Rule {
    if let Some(entry_point) = site.module.entry_point
        && trace::is_in_startup(site.text(), entry_point, site.address)
    {
        return Rule::Root;
    }
    let (before, after) = site.text().split_at(site.pc());
    let is_after_clone = site.interrupted && (NATIVE.is_after_clone)(before);
    let inferred = if !site.interrupted {
        infer_from_whole_function(site, function, tracer)
    } else if (NATIVE.is_resolver_jump)(before, after) {
        // The PLT has pushed two words for the resolver.
        let mut layout = Layout::at_entry();
        layout.offset += 2 * i32::from(WORD);
        Inferred { layouts: [Some(layout), None], is_certain: true, is_after_clone: false }
    } else if let Some(layout) = tracer.layout_by_exit_without_calls(site, function.as_ref()) {
        Inferred { layouts: [Some(layout), None], is_certain: true, is_after_clone }
    } else {
        Inferred { is_after_clone, ..infer_from_whole_function(site, function, tracer) }
    };
    Rule::Inferred(Box::new(inferred))
}

/// Follows the code from the start of the function to the site, and from the site to a return.
fn infer_from_whole_function(site: Site, function: Option<Range<u64>>, tracer: &mut Tracer) -> Inferred {
    let text = site.text();
    let pc = site.pc();
    let function = function.or_else(|| site.module.symbol_range(site.address));
    let function = function.as_ref();

    let mut from_entry = None;
    if let Some(function) = function
        && let Some(state) = tracer.state_at(text, function, pc)
    {
        from_entry = state.layout_from_entry();
    }
    let mut by_exit = None;
    if site.interrupted || trace::continues_function(text, pc, function) {
        by_exit = tracer.layout_by_exit(site, function);
    }
    if from_entry.is_none() && by_exit.is_none() && tracer.has_no_frame_record(site, function) {
        return Inferred { layouts: [None, None], is_certain: true, is_after_clone: false };
    }
    if by_exit.is_none() && site.interrupted {
        by_exit = tracer.layout_outside_body(text, pc);
    }
    let layouts = if function.is_none() && by_exit.is_none() {
        tracer.layouts_from_likely_starts(text, pc)
    } else {
        [from_entry, by_exit]
    };
    Inferred { layouts, is_certain: false, is_after_clone: false }
}

//! Decides how to step out of the code at an address, and remembers it.

use std::ops::Range;

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use crate::Module;
use crate::arch::ARM;
use crate::cfi::Entry;
use crate::decode::NATIVE;
use crate::layout::Layout;
use crate::ordinary::{Seat, Stepper};
use crate::row::Row;
use crate::trace::{self, Tracer};

/// The cache starts afresh at this many sites, which just fill a hash table of 6 MB, or at this many distinct rules.
const MAX_SITES: usize = 229_000;
const MAX_RULES: usize = 32_768;

pub enum Rule {
    Root,
    /// A root that was not called: its return address is the first instruction of a function.
    Planted,
    /// The trampoline that a signal handler returns to.
    Signal,
    /// Go runs a function on the thread's own stack, and its caller is on a goroutine's.
    SystemStack,
    Plain(Layout),
    General(Box<Row>),
    Inferred(Box<Inferred>),
    Damaged,
}

/// What the instructions tell of a frame with no unwind entry. A caller found this way has to be checked.
#[derive(Clone, Copy, Default)]
pub struct Inferred {
    /// In the order to try them.
    pub layouts: [Option<Layout>; 2],
    /// The layouts are what the code is about to do, so a frame record is not worth trying.
    pub sure: bool,
    /// The child of a `clone` passes here too, with nothing on its stack.
    pub after_clone: bool,
}

/// A place in a module's code.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub module: &'a Module,
    /// The ELF address of the program counter, less one if that is a return address.
    pub address: u64,
    pub interrupted: bool,
}

impl Site<'_> {
    pub fn pc(&self) -> u64 {
        self.address.wrapping_add(u64::from(!self.interrupted))
    }

    #[inline]
    pub fn key(&self) -> (u64, u64) {
        (self.module.id << 1 | u64::from(self.interrupted), self.address)
    }
}

#[derive(Default)]
pub struct Rules {
    /// Indexes into `rules`. Kept small, since a large program's walks touch it all over.
    sites: FxHashMap<(u64, u64), (u32, Option<Seat>)>,
    rules: Vec<Rule>,
    /// Most sites share a few hundred layouts.
    layouts: FxHashMap<Layout, u32>,
    context: Box<UnwindContext<usize>>,
    stepper: Stepper,
    pub tracer: Tracer,
}

impl Rules {
    /// The rule for a site, and its seat in the stepper if it has one.
    #[inline]
    pub fn get(&mut self, site: Site) -> (&Rule, Option<Seat>, &mut Stepper) {
        let (index, seat) = self.sites.get(&site.key()).copied().unwrap_or_else(|| self.add(site));
        (&self.rules[index as usize], seat, &mut self.stepper)
    }

    #[cold]
    fn add(&mut self, site: Site) -> (u32, Option<Seat>) {
        if self.sites.len() >= MAX_SITES || self.rules.len() >= MAX_RULES {
            *self = Self::default();
        }
        let (rule, next) = (find(site, &mut self.context, &mut self.tracer), self.rules.len() as u32);
        let found = match &rule {
            Rule::Plain(layout) => (*self.layouts.entry(*layout).or_insert(next), self.stepper.seat(site, layout)),
            _ => (next, None),
        };
        if found.0 == next {
            self.rules.push(rule);
        }
        self.sites.insert(site.key(), found);
        found
    }
}

fn find(site: Site, context: &mut UnwindContext<usize>, tracer: &mut Tracer) -> Rule {
    let entry = site.module.tables.find(site.address);
    // An entry that covers the program counter spares a look at the code, whose pages then stay out of memory.
    if entry.as_ref().is_none_or(|entry| entry.is_signal_trampoline() || !entry.range().contains(&site.pc()))
        && let Some(rule) = trampoline(site, context)
    {
        return rule;
    }
    let Some(entry) = entry else { return infer(site, None, tracer) };
    match entry.row(site.address, context) {
        None => Rule::Damaged,
        Some(row) if row.is_root() || site.module.entry == Some(entry.range().start) => Rule::Root,
        // Go's entries tell neither of frame pointers, nor of roots, nor of its switches between stacks.
        Some(_) if !ARM && entry.is_from_go() => {
            trampoline(site, context).unwrap_or_else(|| infer(site, Some(entry.range()), tracer))
        }
        Some(row) => match row.layout() {
            Some(layout) => Rule::Plain(layout),
            None => Rule::General(Box::new(row)),
        },
    }
}

/// Recognises the code that functions return to without having been called from it.
fn trampoline(site: Site, context: &mut UnwindContext<usize>) -> Option<Rule> {
    let (pc, text) = (site.pc(), site.module.text(site.address));
    let (before, after) = (text.before(pc), text.from(pc));
    if (NATIVE.is_sigreturn)(before, after) {
        return Some(Rule::Signal);
    }
    let starts_root =
        |entry: Entry| entry.range().start == pc && entry.row(pc, context).is_some_and(|row| row.is_root());
    if site.interrupted {
        None
    } else if (NATIVE.is_in_systemstack)(before) {
        Some(Rule::SystemStack)
    } else if (NATIVE.call_before)(before, pc).is_some() {
        (NATIVE.is_stack_base)(before, after).then_some(Rule::Root)
    } else {
        ((NATIVE.is_stack_base)(before, after) || site.module.tables.find(pc).is_some_and(starts_root))
            .then_some(Rule::Planted)
    }
}

fn infer(site: Site, function: Option<Range<u64>>, tracer: &mut Tracer) -> Rule {
    let (pc, text) = (site.pc(), site.module.text(site.address));
    if site.module.entry.is_some_and(|entry| trace::is_in_startup(text, entry, site.address)) {
        return Rule::Root;
    }
    if site.interrupted && (NATIVE.is_resolver_jump)(text.before(pc), text.from(pc)) {
        let layout = Layout { offset: Layout::at_entry().offset + 16, ..Layout::at_entry() };
        return Rule::Inferred(Box::new(Inferred { layouts: [Some(layout), None], sure: true, after_clone: false }));
    }
    let after_clone = site.interrupted && (NATIVE.is_after_clone)(text.before(pc));
    if site.interrupted
        && let Some(layout) = tracer.exit(site, function.as_ref(), true)
    {
        return Rule::Inferred(Box::new(Inferred { layouts: [Some(layout), None], sure: true, after_clone }));
    }
    let function = function.or_else(|| site.module.symbol_at(site.address));
    let from_entry = match &function {
        Some(function) => tracer.reach(text, function, pc).and_then(|state| state.layout_from_entry()),
        None => None,
    };
    let by_exit = (site.interrupted || trace::goes_on(text, pc, function.as_ref()))
        .then(|| tracer.exit(site, function.as_ref(), false))
        .flatten();
    let sure = from_entry.or(by_exit).is_none() && tracer.hides_frame(site, function.as_ref());
    let by_exit = by_exit.or_else(|| (site.interrupted && !sure).then(|| tracer.edge(text, pc))?);
    let layouts = match (&function, by_exit) {
        (None, None) if !sure => tracer.layouts_from_likely_starts(text, pc),
        _ => [from_entry, by_exit],
    };
    Rule::Inferred(Box::new(Inferred { layouts, sure, after_clone }))
}

//! Steps over a tree of entries quickly, through a small window.
//!
//! Nothing lists a unit's functions, so finding them means passing every entry, and that is most of the cost of
//! naming. gimli sizes each attribute anew; here each abbreviation is turned once into a size and a few steps.

use gimli::{Abbreviation, DwAt};

use super::file::EntryId;
use super::unit::Unit;
use super::{Reader, Value, leb};
use crate::bytes::split_at_nul;
use crate::error::{Result, damaged};

/// Compilers number abbreviations from 1 up. Entries with greater codes than this take the slow way.
const MAX_PLANNED_CODE: u64 = 1 << 14;

/// Windows grow from the first size to the second, and to the third only for an entry that needs it.
const FIRST_WINDOW: usize = 1 << 10;
const USUAL_WINDOW: usize = 64 << 10;
const MAX_WINDOW: usize = 16 << 20;

/// Scans one unit for the entries whose abbreviation `wanted` picks.
pub(super) struct Scanner {
    wanted: fn(&Abbreviation) -> bool,
    plans: Vec<Plan>,
    steps: Vec<Step>,
}

/// An entry that a scan stopped at.
pub(super) struct Visit<'a> {
    pub entry: EntryId,
    pub tag: gimli::DwTag,
    /// How many wanted entries lie between this one and the top of the scan.
    pub nesting: usize,
    unit: &'a Unit,
    window: &'a Reader,
    position: usize,
}

impl Visit<'_> {
    #[inline]
    pub fn attributes(&self, each: impl FnMut(DwAt, Value)) -> Result<()> {
        self.unit.parse_entry(self.window.range_from(self.position..), each)?;
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Plan {
    /// The size of the attributes, if it is fixed, else of those after the last step.
    fixed: u32,
    first_step: u32,
    /// `None` when gimli has to skip the attributes.
    step_count: Option<u8>,
    tag: u16,
    is_ready: bool,
    is_wanted: bool,
    has_children: bool,
}

/// So many bytes of fixed size, then one attribute of variable size.
type Step = (u32, Variable);

#[derive(Clone, Copy)]
enum Variable {
    Leb,
    Block,
    ShortBlock,
    String,
}

impl Scanner {
    pub fn new(wanted: fn(&Abbreviation) -> bool) -> Scanner {
        Scanner { wanted, plans: Vec::new(), steps: Vec::new() }
    }

    /// Calls `each` with the wanted entries below `top`, in order.
    pub fn scan(&mut self, unit: &Unit, top: EntryId, mut each: impl FnMut(Visit) -> Result<()>) -> Result<()> {
        let (mut offset, mut window_len) = (top.offset, FIRST_WINDOW);
        let mut depth = 0usize;
        // The depths of the wanted entries whose children are being read.
        let mut open: Vec<usize> = Vec::new();
        while offset < unit.end() {
            let window = unit.window(offset, window_len)?;
            let bytes = window.bytes();
            let mut position = 0;
            loop {
                let mut rest = &bytes[position..];
                let Some(code) = leb::unsigned(&mut rest) else { break };
                if code == 0 {
                    depth = depth.saturating_sub(1);
                    open.pop_if(|opened_at| *opened_at == depth);
                } else {
                    let plan = match self.plans.get(code as usize) {
                        Some(plan) if plan.is_ready => *plan,
                        _ => self.make_plan(unit, code)?,
                    };
                    let after = match plan.step_count {
                        Some(0) => rest.get(plan.fixed as usize..),
                        Some(count) => {
                            follow(&self.steps[plan.first_step as usize..][..count.into()], plan.fixed, rest)
                        }
                        None => skip_slowly(unit, window.range_from(position..)).map(|len| &bytes[position + len..]),
                    };
                    let Some(after) = after else { break };
                    rest = after;
                    if plan.is_wanted && depth > 0 {
                        let (entry, tag) =
                            (EntryId { offset: offset + position as u64, ..top }, gimli::DwTag(plan.tag));
                        each(Visit { entry, tag, nesting: open.len(), unit, window: &window, position })?;
                        open.extend(plan.has_children.then_some(depth));
                    }
                    depth += usize::from(plan.has_children);
                }
                if depth == 0 {
                    return Ok(());
                }
                position = bytes.len() - rest.len();
            }
            if position == 0 && window_len >= MAX_WINDOW {
                return Err(damaged("bad DWARF: an entry cannot be read"));
            }
            window_len = (window_len * 4).min(if position == 0 { MAX_WINDOW } else { USUAL_WINDOW });
            offset += position as u64;
        }
        Ok(())
    }

    #[cold]
    fn make_plan(&mut self, unit: &Unit, code: u64) -> Result<Plan> {
        let abbreviation =
            unit.parsed.abbreviations.get(code).ok_or_else(|| damaged("bad DWARF: unknown abbreviation"))?;
        let mut plan = Plan {
            first_step: self.steps.len() as u32,
            tag: abbreviation.tag().0,
            is_ready: true,
            is_wanted: (self.wanted)(abbreviation),
            has_children: abbreviation.has_children(),
            ..Plan::default()
        };
        if abbreviation.attributes().len() > usize::from(u8::MAX) {
            return Err(damaged("bad DWARF: an entry has over 255 attributes"));
        }
        if code > MAX_PLANNED_CODE {
            return Ok(plan);
        }
        plan.step_count = abbreviation.attributes().iter().try_fold(0, |count, attribute| {
            if let Some(size) = attribute.size(&unit.parsed.header) {
                plan.fixed += size as u32;
                return Some(count);
            }
            self.steps.push((std::mem::take(&mut plan.fixed), variable(attribute.form())?));
            Some(count + 1)
        });
        self.plans.resize(self.plans.len().max(code as usize + 1), Plan::default());
        self.plans[code as usize] = plan;
        Ok(plan)
    }
}

#[inline]
fn follow<'a>(steps: &[Step], last: u32, mut rest: &'a [u8]) -> Option<&'a [u8]> {
    for &(fixed, variable) in steps {
        rest = rest.get(fixed as usize..)?;
        rest = match variable {
            Variable::Leb => rest.get(rest.iter().position(|&byte| byte < 0x80)? + 1..)?,
            Variable::Block => leb::unsigned(&mut rest).and_then(|len| rest.get(len as usize..))?,
            Variable::ShortBlock => rest.get(1 + usize::from(*rest.first()?)..)?,
            Variable::String => split_at_nul(rest)?.1,
        };
    }
    rest.get(last as usize..)
}

/// The size of the entry that `bytes` starts with.
#[cold]
fn skip_slowly(unit: &Unit, bytes: Reader) -> Option<usize> {
    unit.parse_entry(bytes, |_, _| {}).ok().map(|(_, len)| len)
}

fn variable(form: gimli::DwForm) -> Option<Variable> {
    Some(match form {
        gimli::DW_FORM_exprloc | gimli::DW_FORM_block => Variable::Block,
        gimli::DW_FORM_block1 => Variable::ShortBlock,
        gimli::DW_FORM_string => Variable::String,
        gimli::DW_FORM_udata
        | gimli::DW_FORM_sdata
        | gimli::DW_FORM_ref_udata
        | gimli::DW_FORM_strx
        | gimli::DW_FORM_addrx
        | gimli::DW_FORM_loclistx
        | gimli::DW_FORM_rnglistx
        | gimli::DW_FORM_GNU_str_index
        | gimli::DW_FORM_GNU_addr_index => Variable::Leb,
        _ => return None,
    })
}

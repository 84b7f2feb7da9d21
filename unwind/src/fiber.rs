//! Recognises the base of a fiber's stack.
//!
//! Whoever makes a fiber gives its function something to return to: a few instructions that end the program, since a
//! fiber must switch away and never return. Many such stubs have no unwind entry, or one that does not call them a root.

use crate::decode::{Call, Flow, NATIVE};
use crate::module::Site;
use crate::section::Text;
use crate::trace::decode;

/// The most instructions in such a stub.
const STUB_LENGTH: usize = 12;

/// Whether a return address that follows no call leads to such a stub. Boost.Context and libco plant one.
pub fn is_planted_exit(site: Site) -> bool {
    let pc = site.pc();
    let end = site.module.entry_range(pc).or_else(|| site.module.symbol_range(pc)).map(|function| function.end);
    runs_into_dead_end(site.text(), pc, end)
}

/// Whether a call was made by such a stub, through a pointer. The caller must know that the site has no frame.
pub fn is_calling_stub(site: Site) -> bool {
    let pc = site.pc();
    let text = site.text();
    (NATIVE.call_before)(text.before(pc), pc) == Some(Call::Indirect) && runs_into_dead_end(text, pc, None)
}

/// Whether the code at `address` runs straight into a trap, or into a call that is the last thing before `end`.
fn runs_into_dead_end(text: Text, mut address: u64, end: Option<u64>) -> bool {
    for _ in 0..STUB_LENGTH {
        let Some(instruction) = decode(text, address) else { break };
        let next = address.wrapping_add(instruction.length);
        match instruction.flow {
            Flow::Call if Some(next) == end => return true,
            Flow::Next | Flow::Call => address = next,
            Flow::Stop => return (NATIVE.indirect_jump)(text.after(address), address).is_none(),
            Flow::Padding | Flow::Jump(_) | Flow::Branch(_) | Flow::Leave(_) => break,
        }
    }
    false
}

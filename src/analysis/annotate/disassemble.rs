//! Turns machine code into text, with yaxpeax, and finds where its jumps lead.

use nperf_symbolize::{Architecture, MachineCode};
use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};

const AARCH64_LENGTH: usize = 4;
/// `adrp` counts from the start of its own page, of this size.
const AARCH64_PAGE: u64 = 4096;
const UNDECODED: &str = "(not decoded)";

#[derive(Debug, PartialEq)]
pub(super) struct Instruction {
    pub address: u64,
    pub text: String,
    /// Where it jumps to or what it calls, if that is fixed.
    pub target: Option<u64>,
}

pub(super) fn disassemble(code: &MachineCode, start: u64) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    let mut offset = 0;
    while let Some(bytes) = code.bytes.get(offset..).filter(|bytes| !bytes.is_empty()) {
        let address = start.wrapping_add(offset as u64);
        let (instruction, length) = match code.architecture {
            Architecture::X86_64 => decode_x86_64(bytes, address),
            Architecture::Aarch64 => (decode_aarch64(bytes, address), AARCH64_LENGTH),
        };
        instructions.push(instruction);
        offset += length;
    }
    instructions
}

fn decode_x86_64(bytes: &[u8], address: u64) -> (Instruction, usize) {
    let Ok(decoded) = yaxpeax_x86::long_mode::InstDecoder::default().decode_slice(bytes) else {
        return (Instruction { address, text: UNDECODED.into(), target: None }, 1);
    };
    let length = decoded.len().to_const();
    // A distance counts from the next instruction.
    let (text, target) = with_address(decoded.to_string(), address.wrapping_add(length));
    (Instruction { address, text, target }, length.max(1) as usize)
}

fn decode_aarch64(bytes: &[u8], address: u64) -> Instruction {
    let Ok(decoded) = yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(bytes)) else {
        return Instruction { address, text: UNDECODED.into(), target: None };
    };
    let text = decoded.to_string();
    let base = if text.starts_with("adrp") { address / AARCH64_PAGE * AARCH64_PAGE } else { address };
    let (text, target) = with_address(text, base);
    let is_branch = ["b", "cb", "tb"].iter().any(|start| text.starts_with(start));
    Instruction { address, text, target: if is_branch { target } else { None } }
}

/// Both decoders end an instruction with `$+0x10` or `$-0x10` for a distance. This puts the address in its place.
fn with_address(text: String, base: u64) -> (String, Option<u64>) {
    let resolve = || {
        let (before, distance) = text.split_once('$')?;
        let (sign, digits) = distance.split_once("0x")?;
        let distance = u64::from_str_radix(digits, 16).ok()?;
        let target = if sign == "-" { base.wrapping_sub(distance) } else { base.wrapping_add(distance) };
        Some((format!("{before}{target:x}"), Some(target)))
    };
    resolve().unwrap_or((text, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(architecture: Architecture, bytes: &[u8]) -> Vec<(String, Option<u64>)> {
        let instructions = disassemble(&MachineCode { architecture, bytes: bytes.to_vec().into() }, 0x1010);
        instructions.into_iter().map(|one| (format!("{:x} {}", one.address, one.text), one.target)).collect()
    }

    #[test]
    fn x86_64_jumps_and_calls_lead_to_addresses() {
        let bytes = [0x48, 0xf7, 0xf1, 0x75, 0xfb, 0xe8, 0x10, 0, 0, 0, 0x06, 0xc3];
        let expected = [
            ("1010 div rcx", None),
            ("1013 jnz 1010", Some(0x1010)),
            ("1015 call 102a", Some(0x102a)),
            ("101a (not decoded)", None),
            ("101b ret", None),
        ];
        assert_eq!(listed(Architecture::X86_64, &bytes), expected.map(|(text, target)| (text.into(), target)));
    }

    #[test]
    fn aarch64_branches_lead_to_addresses_and_pages_do_not() {
        let words: [u32; 5] = [0x9ac1_0802, 0xb5ff_ffe2, 0x9400_0004, 0xb000_0000, 0xd65f_03c0];
        let expected = [
            ("1010 udiv x2, x0, x1", None),
            ("1014 cbnz x2, 1010", Some(0x1010)),
            ("1018 bl 1028", Some(0x1028)),
            ("101c adrp x0, 2000", None),
            ("1020 ret", None),
        ];
        let bytes = words.map(u32::to_le_bytes).concat();
        assert_eq!(listed(Architecture::Aarch64, &bytes), expected.map(|(text, target)| (text.into(), target)));
    }

    #[test]
    fn any_bytes_are_listed_to_their_end() {
        let mut dice = fastrand::Rng::with_seed(1);
        for architecture in [Architecture::X86_64, Architecture::Aarch64] {
            let bytes: Vec<u8> = (0..200_001).map(|_| dice.u8(..)).collect();
            let instructions = disassemble(&MachineCode { architecture, bytes: bytes.into() }, u64::MAX - 100);
            assert!(instructions.last().is_some_and(|last| last.address > 199_800));
        }
    }
}

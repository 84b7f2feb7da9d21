//! Writes unwind tables by hand, for either architecture. The unit tests and the benchmark use this too.

/// The address of the first function. The others follow it.
pub const TEXT: u64 = 0x1000_0000;
const FUNCTION_SIZE: u64 = 208;
/// The address of `.eh_frame`. `.eh_frame_hdr` has only absolute addresses, so it may be anywhere.
pub const EH_FRAME: u64 = 0x100_0000;

/// The DWARF numbers of the build target's registers.
pub mod native {
    const ARM: bool = cfg!(target_arch = "aarch64");

    pub const SP: u8 = if ARM { 31 } else { 7 };
    pub const FP: u8 = if ARM { 29 } else { 6 };
    pub const RETURN_ADDRESS: u8 = if ARM { 30 } else { 16 };
    /// Another register that functions must hand back unchanged: x19 or rbx.
    pub const PRESERVED: u8 = if ARM { 19 } else { 3 };
}

/// Ends one row, and starts the next four bytes further on.
pub const NEXT_INSTRUCTION: &[u8] = &[gimli::DW_CFA_advance_loc.0 | 4];
/// The instruction that says that the return address is signed from here on.
pub const NEGATE_RA_STATE: &[u8] = &[gimli::DW_CFA_AARCH64_negate_ra_state.0];

/// Slots are counted in words, downwards. This is -8 as a signed LEB128 number.
const DATA_ALIGNMENT: u8 = 0x78;
const ADDRESS_ENCODING: u8 = gimli::DW_EH_PE_udata4.0;

pub struct Tables {
    pub eh_frame: Vec<u8>,
    pub eh_frame_hdr: Vec<u8>,
}

impl Tables {
    /// Makes one entry for each list of instructions.
    pub fn new(return_column: u8, functions: &[Vec<u8>]) -> Self {
        Self::with_augmentation("zR", return_column, functions)
    }

    /// The augmentation is `zR` with any letters that have no data.
    pub fn with_augmentation(augmentation: &str, return_column: u8, functions: &[Vec<u8>]) -> Self {
        let version = 1;
        let code_alignment = 1;
        let augmentation_length = 1;
        let mut eh_frame = with_length(&[
            &word(0),
            &[version],
            augmentation.as_bytes(),
            &[0],
            &[code_alignment, DATA_ALIGNMENT, return_column, augmentation_length, ADDRESS_ENCODING],
        ]);
        let encodings = [version, ADDRESS_ENCODING, ADDRESS_ENCODING, ADDRESS_ENCODING];
        let mut eh_frame_hdr = [encodings, word(EH_FRAME), word(functions.len() as u64)].concat();
        for (index, instructions) in functions.iter().enumerate() {
            let start = TEXT + index as u64 * FUNCTION_SIZE;
            let offset = eh_frame.len() as u64;
            eh_frame_hdr.extend(word(start));
            eh_frame_hdr.extend(word(EH_FRAME + offset));
            let distance_to_cie = word(offset + size_of::<u32>() as u64);
            let no_augmentation = [0];
            let fields: [&[u8]; _] =
                [&distance_to_cie, &word(start), &word(FUNCTION_SIZE), &no_augmentation, instructions];
            eh_frame.extend(with_length(&fields));
        }
        Self { eh_frame, eh_frame_hdr }
    }
}

/// An address in the middle of the function with that index.
pub const fn address_in(function: usize) -> u64 {
    TEXT + function as u64 * FUNCTION_SIZE + FUNCTION_SIZE / 2
}

/// The instruction that puts the caller's stack pointer at a register plus an offset.
pub fn cfa_at(register: u8, offset: u32) -> Vec<u8> {
    const BITS: u32 = 7;
    const MORE: u8 = 1 << BITS;

    let mut instruction = vec![gimli::DW_CFA_def_cfa.0, register];
    let mut rest = offset;
    while rest >= MORE.into() {
        instruction.push(rest as u8 | MORE);
        rest >>= BITS;
    }
    instruction.push(rest as u8);
    instruction
}

/// The instruction that says that a register is saved at an offset from the caller's stack pointer.
pub fn saved_at(register: u8, offset: i8) -> Vec<u8> {
    vec![gimli::DW_CFA_offset.0 | register, offset.unsigned_abs() / 8]
}

/// The instruction that says that a register has no value in the caller. For the return address, it marks a root.
pub fn undefined(register: u8) -> Vec<u8> {
    vec![gimli::DW_CFA_undefined.0, register]
}

fn word(value: u64) -> [u8; 4] {
    u32::try_from(value).unwrap().to_ne_bytes()
}

fn with_length(fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&word(body.len() as u64), body.as_slice()].concat()
}

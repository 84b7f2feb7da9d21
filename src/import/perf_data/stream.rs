//! Splits a recording's data into records, and unpacks those that `perf record -z` compressed.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use nperf_sampler::{Fields, RawRecord, RecordHeader};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::records::{AUX_TRACE, COMPRESSED, COMPRESSED2, ROUND, TRACING_DATA, plausible_header};

type Visit<'v> = &'v mut dyn FnMut(RawRecord<'_>);

/// Visits the records up to the end, or up to the first that is cut or makes no sense.
pub(super) fn scan(input: &mut dyn BufRead, visit: Visit<'_>) -> io::Result<()> {
    let mut unpacker = Unpacker::default();
    let scanned = scan_outer(input, &mut unpacker, visit);
    let finished = unpacker.finish(visit).ok_or(io::ErrorKind::UnexpectedEof.into());
    scanned.and(finished)
}

fn scan_outer(input: &mut dyn BufRead, unpacker: &mut Unpacker, visit: Visit<'_>) -> io::Result<()> {
    const DAMAGED: io::ErrorKind = io::ErrorKind::InvalidData;
    let mut head = [0; RecordHeader::LEN];
    let mut buffer = vec![0; u16::MAX.into()];
    while !input.fill_buf()?.is_empty() {
        input.read_exact(&mut head)?;
        let (header, body_len) = plausible_header(head).ok_or(DAMAGED)?;
        let body = &mut buffer[..body_len];
        input.read_exact(body)?;
        let record = header.with_body(body);
        let mut fields = Fields(body);
        match record.kind {
            COMPRESSED => unpacker.feed(body, visit).ok_or(DAMAGED)?,
            COMPRESSED2 => {
                let len = fields.u64().ok_or(DAMAGED)?;
                let packed = fields.bytes(len).ok_or(DAMAGED)?;
                unpacker.feed(packed, visit).ok_or(DAMAGED)?;
            }
            ROUND if unpacker.window > 0 => unpacker.note_round(),
            // Their payload follows them, and is not counted in their length.
            TRACING_DATA | AUX_TRACE => {
                let len = if record.kind == AUX_TRACE { fields.u64() } else { fields.u32().map(u64::from) };
                let len = len.ok_or(DAMAGED)?;
                if io::copy(&mut input.take(len), &mut io::sink())? < len {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            _ => visit(record),
        }
    }
    Ok(())
}

/// Decodes a zstd frame's window descriptor; see RFC 8878, 3.1.1.1.2.
fn window_bytes(descriptor: u8) -> u64 {
    let exponent = descriptor >> 3;
    let mantissa = u64::from(descriptor & 0b111);
    let base: u64 = 1 << (10 + exponent);
    base + base / 8 * mantissa
}

fn starts_with_whole_block(bytes: &[u8]) -> bool {
    /// The type of a block that holds one byte, to be repeated `size` times.
    const REPEATED_BYTE: u32 = 1;
    let [low, middle, high, ref content @ ..] = *bytes else { return false };
    // A block's header has a flag, two bits for its type, and its size.
    let header = u32::from_le_bytes([low, middle, high, 0]);
    let block_type = (header >> 1) & 0b11;
    let size = (header >> 3) as usize;
    let content_len = if block_type == REPEATED_BYTE { 1 } else { size };
    content.len() >= content_len
}

/// perf compresses a whole recording as one zstd frame that it never ends, and cuts that into records anywhere.
/// The decoder holds back a window's worth of output until the frame ends.
#[derive(Default)]
struct Unpacker {
    decoder: FrameDecoder,
    /// The frame's window in bytes; 0 before the first.
    window: u64,
    /// The start of a block whose rest has not come in yet.
    packed: Vec<u8>,
    /// The start of a record whose rest has not come out yet.
    plain: Vec<u8>,
    /// How many bytes came out before `plain`.
    position: u64,
    /// Where in the output the rounds end that are still held back.
    rounds: VecDeque<u64>,
}

impl Unpacker {
    /// Unpacks the blocks that are now whole, and visits the records that come out. Gives `None` at damage.
    fn feed(&mut self, bytes: &[u8], visit: Visit<'_>) -> Option<()> {
        /// The magic number, the flags and the window: all that a frame of unknown length begins with.
        const FRAME_HEAD: usize = 6;
        let mut packed = std::mem::take(&mut self.packed);
        packed.extend_from_slice(bytes);
        let mut rest = &packed[..];
        loop {
            if self.decoder.is_finished() {
                let Some(&[.., window]) = rest.first_chunk::<FRAME_HEAD>() else { break };
                self.decoder.reset(&mut rest).ok()?;
                self.window = window_bytes(window);
            }
            if !starts_with_whole_block(rest) {
                break;
            }
            self.unpack_block(&mut rest, visit)?;
        }
        self.packed = rest.to_vec();
        Some(())
    }

    fn unpack_block(&mut self, block: &mut &[u8], visit: Visit<'_>) -> Option<()> {
        self.decoder.decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1)).ok()?;
        self.decoder.collect_to_writer(&mut self.plain).ok()?;
        let mut rest = &self.plain[..];
        let mut is_sound = true;
        while let Some((&head, after_head)) = rest.split_first_chunk() {
            let Some((header, body_len)) = plausible_header(head) else {
                is_sound = false;
                break;
            };
            let Some((body, after)) = after_head.split_at_checked(body_len) else { break };
            while self.rounds.pop_front_if(|end| *end <= self.position).is_some() {
                visit(RawRecord { kind: ROUND, flags: 0, body: &[] });
            }
            visit(header.with_body(body));
            rest = after;
            self.position += u64::from(header.len);
        }
        self.plain.drain(..self.plain.len() - rest.len());
        is_sound.then_some(())
    }

    /// Until the window is full, nothing tells where a round ends. To miss one only holds records back for longer.
    fn note_round(&mut self) {
        let end = self.position + self.plain.len() as u64 + self.window;
        if self.position > 0 && self.rounds.back() != Some(&end) {
            self.rounds.push_back(end);
        }
    }

    /// Ends the frame to get the last window. Gives `None` if a part of a block or of a record is left.
    fn finish(&mut self, visit: Visit<'_>) -> Option<()> {
        const EMPTY_LAST_BLOCK: [u8; 3] = [1, 0, 0];
        if !self.decoder.is_finished() {
            self.unpack_block(&mut &EMPTY_LAST_BLOCK[..], visit)?;
        }
        (self.packed.is_empty() && self.plain.is_empty()).then_some(())
    }
}
